/* What kind of file system a path is on. */
#pragma once

#include "util/file.h"

/* Whether it lives in RAM. */
bool path_is_volatile(const char *path);

enum overlay {
    OVERLAY_NONE, /* or one that syncs to a disk */
    OVERLAY_VOLATILE,
    OVERLAY_NOT_ON_DISK,
};

/* Whether overlayfs keeps a file from surviving a power cut. The file must have been opened for
 * writing at some time, which puts it in the upper layer. */
enum overlay file_overlay(const char *path);

struct mount_type {
    char text[64];
};

/* Such as "cifs" or "fuse.sshfs"; else "unknown". */
struct mount_type path_mount_type(const char *path);

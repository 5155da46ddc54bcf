/* A scratch directory for what rclone sends or fetches. It is made when it is first needed. */
#pragma once

#include "offsite/rclone.h"

struct stage {
    const char *archive_dir;
    const char *name; /* each thread has its own */
    struct path directory;
    struct remote_objects objects; /* those to send */
    uint64_t bytes;
};

#define AUTO_STAGE CLEANUP(stage_remove)

bool stage_open(struct stage *stage, struct error *err);
void stage_remove(struct stage *stage);
struct path stage_path(const struct stage *stage, const char *name);
/* Counts an object whose file or link is in place. */
bool stage_add(struct stage *stage, const char *name, uint64_t size, struct error *err);
bool stage_write(struct stage *stage, const char *name, const char *text, struct error *err);

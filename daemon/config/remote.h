/* The name of an rclone remote. */
#pragma once

#include "util/error.h"

/* Refuses what rclone would take for an option or a relative path, and a connection string, whose
 * secrets would show in the list of processes. */
bool remote_name_check(const char *name, struct error *err);

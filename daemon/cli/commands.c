#include "cli/commands.h"

/* One row a command, in the manual's order. */
#define COMMANDS(ROW)                                                                              \
    ROW(setup)                                                                                     \
    ROW(run)                                                                                       \
    ROW(status)                                                                                    \
    ROW(check)                                                                                     \
    ROW(archive_push)                                                                              \
    ROW(archive_get)                                                                               \
    ROW(complete_wal)                                                                              \
    ROW(archive_cleanup)                                                                           \
    ROW(list)                                                                                      \
    ROW(find)                                                                                      \
    ROW(verify)                                                                                    \
    ROW(backup_create)                                                                             \
    ROW(backup_add)                                                                                \
    ROW(backup_list)                                                                               \
    ROW(backup_delete)                                                                             \
    ROW(restore)                                                                                   \
    ROW(fence)                                                                                     \
    ROW(unfence)                                                                                   \
    ROW(promote)                                                                                   \
    ROW(rejoin)                                                                                    \
    ROW(skip_gap)                                                                                  \
    ROW(set_aside)                                                                                 \
    ROW(retire)                                                                                    \
    ROW(slot_list)                                                                                 \
    ROW(slot_drop)                                                                                 \
    ROW(user_add)                                                                                  \
    ROW(user_import)                                                                               \
    ROW(user_remove)                                                                               \
    ROW(user_list)                                                                                 \
    ROW(settings)                                                                                  \
    /* end of the table */

#define DECLARE(name) extern const struct command name##_command;
#define LIST(name) &name##_command,

COMMANDS(DECLARE)

const struct command *const command_table[] = {COMMANDS(LIST) NULL};

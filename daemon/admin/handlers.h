/* The handlers in the table of requests. */
#pragma once

#include "admin/request.h"
#include "walreceiver/receiver.h"
#include "walsender/walsender.h"

/* handle_status.c */
bool handle_status(const struct call *call, struct error *err);

/* examine.c */
bool handle_examine(const struct call *call, struct error *err);

/* handle_push.c */
bool handle_find_copy(const struct call *call, struct error *err);
bool handle_push(const struct call *call, struct error *err);

/* handle_files.c */
bool handle_get(const struct call *call, struct error *err);

/* handle_archive.c */
bool handle_list(const struct call *call, struct error *err);
/* Opens the store by itself, so the call needs only settings and an exchange. */
bool handle_verify(const struct call *call, struct error *err);
bool handle_cleanup(const struct call *call, struct error *err);

/* handle_backups.c */
bool handle_backup_create(const struct call *call, struct error *err);
bool handle_backup_add(const struct call *call, struct error *err);
bool handle_backup_list(const struct call *call, struct error *err);
bool handle_backup_delete(const struct call *call, struct error *err);
bool handle_backup_get(const struct call *call, struct error *err);
bool handle_backup_hold(const struct call *call, struct error *err);
bool handle_rehearsed(const struct call *call, struct error *err);
/* Part of list. */
bool send_spans(const struct call *call, struct error *err);

/* verify_backups.c: part of verify, whose totals it adds to. */
bool verify_backups(const struct call *call, Pmwal__Totals *totals, struct error *err);

/* handle_skip_gap.c */
bool handle_skip_gap(const struct call *call, struct error *err);

/* handle_set_aside.c */
bool handle_set_aside(const struct call *call, struct error *err);

/* handle_stream.c */
bool handle_retire(const struct call *call, struct error *err);
bool handle_fence(const struct call *call, struct error *err);
bool handle_release_tail(const struct call *call, struct error *err);
bool handle_unfence(const struct call *call, struct error *err);
bool handle_quorum_end(const struct call *call, struct error *err);
bool handle_follow(const struct call *call, struct error *err);

/* handle_slots.c */
struct slot_report {
    struct slot list[SLOTS_MAX];
    Pmwal__Slot messages[SLOTS_MAX];
    Pmwal__Slot *pointers[SLOTS_MAX];
    size_t count;
};

bool report_slots(const struct call *call, struct slot_report *report, struct error *err);
bool handle_slot_list(const struct call *call, struct error *err);
bool handle_slot_drop(const struct call *call, struct error *err);

/* handle_users.c */
bool handle_user_list(const struct call *call, struct error *err);
bool handle_user_add(const struct call *call, struct error *err);
bool handle_user_remove(const struct call *call, struct error *err);

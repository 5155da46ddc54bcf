/* The receiver's step function, with a model in place of the store and the server. */
#pragma once

#include "unit/support.h"

#include "receiver/step.h"

#define START (16 * MIB + 4096)
#define RECORD 1000 /* every record of the model has this size */

struct model {
    lsn_t sent;
    lsn_t appended;
    size_t offered;     /* the size of the next message */
    bool more_coming;   /* what that message says */
    bool keepalive;     /* comes next, if no WAL is offered */
    bool wants_reply;   /* what that message asks */
    lsn_t flushed;      /* what the messages of a direct stream say */
    enum event overlap; /* how fetching the store's last bytes ends */
    bool overlap_differs;
    lsn_t differs_at; /* the one byte that the server has otherwise, or 0 */
    lsn_t oldest;     /* the server has removed the WAL before this */
    lsn_t padding;    /* the store has a switch record that ends here, or 0 */
    lsn_t replied;    /* the last reply's position */
    lsn_t keep_from;  /* the same */
    unsigned replies, barriers, records;
};

extern struct model model;
extern struct receiver_fsm fsm;
extern struct facts facts;
extern const struct action *const action;

/* A store and a primary that both end at START, on timeline 1. */
int set_up(void **state);
int tear_down(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

struct last_record record_before(lsn_t lsn);
void set_history(struct wal_history *history, uint32_t timeline, const char *text);
/* Carries out the action as a sound store and server would. Its ring is on a disk. */
enum event perform(void);
void tell(enum event event);
/* Stops with that action still to be done. No wait may come before it. */
void run_until(enum action_type type);
void send_wal(size_t size);
void assert_blocks(enum receiver_state reason, const char *text);

/* What the servers have said to the questions of admin/questions.h, and who asked them. */
#pragma once

#include "admin/questions.h"
#include "client/client.h"
#include "util/array.h"
#include "walreceiver/connection.h"

struct answer {
    enum question question;
    PGresult *rows; /* NULL after a failure; else it has the question's columns */
    struct error failure;
    char server[320];
    char role[SETTING_NAME_MAX];
    bool standby;
    uint32_t timeline; /* only for QUESTION_IDLE_SLOTS */
};

/* It starts as zeros. */
struct answers {
    ARRAY_MEMBERS(struct answer);
    bool from_this_host; /* so a server that is local to the asker is local to this process */
};

/* The daemon asks, with its own password. An older one refuses. */
bool answers_from_daemon(struct answers *answers, struct client *client, struct error *err);
/* This process asks. */
bool answers_from_primary(struct answers *answers, const struct settings *settings,
                          uint64_t system_id, struct error *err);
/* Adds those of another list of hosts. */
bool answers_from_hosts(struct answers *answers, const struct settings *settings,
                        uint64_t system_id, struct error *err);
/* An exchange's on_reply, whose context is the answers. */
bool answers_keep(void *context, const Pmwal__Reply *reply, struct error *err);
void answers_free(struct answers *answers);

/* Never NULL: a question that was not asked has a failure. */
const struct answer *answer_to(const struct answers *answers, enum question question);
/* The row whose first value is this name, or -1. */
int row_named(const PGresult *rows, const char *name);

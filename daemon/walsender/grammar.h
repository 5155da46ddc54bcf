/* The replication commands, parsed by a pure function. */
#pragma once

#include "config/settings.h"
#include "wal/position.h"

enum verb {
    VERB_EMPTY,
    VERB_UNSUPPORTED, /* name is its first word, or what about it is not supported */
    VERB_IDENTIFY_SYSTEM,
    VERB_SHOW,
    VERB_TIMELINE_HISTORY,
    VERB_START_REPLICATION,
    VERB_CREATE_SLOT,
    VERB_READ_SLOT,
    VERB_DROP_SLOT,
};

struct replication_command {
    enum verb verb;
    char name[2 * SETTING_NAME_MAX]; /* of the slot or the parameter; empty for none */
    uint32_t timeline;               /* 0 for none */
    lsn_t start;
    bool temporary;
    bool reserve_wal;
    bool wait;
};

/* Fails only for a syntax error. */
bool replication_parse(const char *text, struct replication_command *command, struct error *err);

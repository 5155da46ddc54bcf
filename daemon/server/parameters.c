/* The PostgreSQL parameters that replication clients look at. */
#include <stdio.h>

#include "base/text.h"
#include "server/internal.h"
#include "server/results.h"

/* Every supported client accepts this version, and no client accepts one newer than itself. */
#define FALLBACK_SERVER_VERSION 130000

static struct short_text version_text(const struct control *control)
{
    struct short_text value;
    uint32_t version = control->server_version ? control->server_version : FALLBACK_SERVER_VERSION;
    snprintf(value.text, sizeof(value.text), "%u.%u (pmwal " PMWAL_VERSION ")", version / 10000,
             version % 10000);
    return value;
}

static struct short_text version_number(const struct control *control)
{
    return format_number(control->server_version ? control->server_version
                                                 : FALLBACK_SERVER_VERSION);
}

static struct short_text segment_size(const struct control *control)
{
    struct short_text value = {""};
    uint64_t size = control->owner.cluster.segment_size;
    if (size)
        snprintf(value.text, sizeof(value.text), "%" PRIu64 "%s", size / (size < GIB ? MIB : GIB),
                 size < GIB ? "MB" : "GB");
    return value;
}

static struct short_text page_size(const struct control *control)
{
    uint32_t size = control->owner.cluster.page_size;
    return size ? format_number(size) : (struct short_text){""};
}

static const struct parameter {
    const char *name;
    bool reported; /* sent unasked at the start of a session */
    const char *fixed;
    struct short_text (*compute)(const struct control *control); /* empty while unknown */
} parameters[] = {
    {"server_version", true, NULL, version_text},
    {"server_version_num", false, NULL, version_number},
    {"pmwal_version", true, PMWAL_VERSION, NULL},
    {"integer_datetimes", true, "on", NULL},
    {"server_encoding", true, "SQL_ASCII", NULL},
    {"client_encoding", true, "SQL_ASCII", NULL},
    {"standard_conforming_strings", true, "on", NULL},
    {"DateStyle", true, "ISO, MDY", NULL},
    {"in_hot_standby", true, "on", NULL},
    {"default_transaction_read_only", true, "on", NULL},
    {"transaction_read_only", false, "on", NULL},
    {"data_directory_mode", false, "0700", NULL},
    {"wal_segment_size", false, NULL, segment_size},
    {"wal_block_size", false, NULL, page_size},
};

static struct short_text value_of(const struct parameter *parameter, const struct control *control)
{
    struct short_text value;
    if (parameter->compute)
        return parameter->compute(control);
    snprintf(value.text, sizeof(value.text), "%s", parameter->fixed);
    return value;
}

static void report(struct wire *wire, const char *name, const char *value)
{
    wire_begin(wire, 'S');
    wire_put_text(wire, name);
    wire_put_text(wire, value);
    wire_end(wire);
}

bool session_greet(struct session *session, struct error *err)
{
    struct wire *wire = &session->wire;
    struct store_status status;
    if (!store_status(session->server->env.store, &status, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(parameters); i++) {
        if (parameters[i].reported)
            report(wire, parameters[i].name, value_of(&parameters[i], &status.control).text);
    }
    struct settings settings;
    live_settings_get(session->server->env.settings, &settings);
    report(wire, "pmwal_archive_dir", settings.archive_dir);
    /* A standby names its temporary slot by this process ID, so each session has its own. */
    wire_begin(wire, 'K');
    wire_put_number(wire, (uint64_t)gettid(), sizeof(uint32_t));
    wire_put_number(wire, 0, sizeof(uint32_t)); /* requests to cancel are ignored */
    wire_end(wire);
    return true;
}

bool session_show(struct session *session, const char *name, struct error *err)
{
    struct store_status status;
    if (!store_status(session->server->env.store, &status, err))
        return false;
    for (size_t i = 0; i < COUNT_OF(parameters); i++) {
        if (strcasecmp(name, parameters[i].name) != 0)
            continue;
        struct short_text value = value_of(&parameters[i], &status.control);
        if (!*value.text)
            return refuse(session, SQLSTATE_NOT_READY, err, "pmwal has no WAL yet");
        result_row(&session->wire, &(struct column){parameters[i].name, COLUMN_TEXT, value.text},
                   1);
        result_complete(&session->wire, "SHOW");
        return true;
    }
    return refuse(session, SQLSTATE_NO_OBJECT, err, "unrecognized configuration parameter \"%s\"",
                  name);
}

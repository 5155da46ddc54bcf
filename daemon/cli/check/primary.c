/* The connection to the primary, the slot, and where the primary keeps its WAL. */
#include "base/text.h"
#include "cli/check/check.h"
#include "walreceiver/hosts.h"

const PGresult *check_query(struct checkup *checkup, const char *check, enum question question)
{
    const struct answer *answer = answer_to(&checkup->answers, question);
    const struct error *err = &answer->failure;
    if (answer->rows)
        return answer->rows;
    found(&checkup->findings, check, SEVERITY_UNKNOWN, "%s", err->message);
    fix_by(&checkup->findings, "%s", err->hint[0] ? err->hint : "Look in the primary's log.");
    return NULL;
}

const PGresult *check_row(struct checkup *checkup, const char *check, enum question question)
{
    const PGresult *rows = check_query(checkup, check, question);
    if (!rows || PQntuples(rows) > 0)
        return rows;
    found(&checkup->findings, check, SEVERITY_UNKNOWN, "the primary gave an empty answer");
    fix_by(&checkup->findings, "Look in the primary's log.");
    return NULL;
}

static int64_t number_in(const PGresult *rows, int row, int column)
{
    return strtoll(PQgetvalue(rows, row, column), NULL, 10);
}

static void check_slot(struct checkup *checkup)
{
    struct findings *findings = &checkup->findings;
    const char *slot = checkup->settings.slot;
    const PGresult *rows = check_query(checkup, "slot", QUESTION_SLOTS);
    if (!rows)
        return;
    int row = row_named(rows, slot);
    if (row < 0) {
        found(findings, "slot", SEVERITY_CRITICAL,
              "the primary has no physical slot \"%s\", so it keeps no WAL for pmwal", slot);
        fix_by(findings, "Start pmwal, which creates it.");
        return;
    }
    const char *state = PQgetvalue(rows, row, 1);
    int64_t margin = number_in(rows, row, 2);
    int64_t limit = number_in(rows, row, 3);
    int64_t max_wal_size = number_in(rows, row, 4);
    const char *idle_timeout = PQgetvalue(rows, row, 5);
    if (*idle_timeout) {
        found(findings, "slot", SEVERITY_WARNING,
              "slot \"%s\" loses its WAL if pmwal is away for %s (idle_replication_slot_timeout)",
              slot, idle_timeout);
        fix_by(findings, "Limit it by max_slot_wal_keep_size instead. On the primary: ALTER SYSTEM "
                         "SET idle_replication_slot_timeout = 0; SELECT pg_reload_conf();");
    }
    if (strcmp(state, "lost") == 0) {
        found(findings, "slot", SEVERITY_CRITICAL,
              "the primary has removed WAL that slot \"%s\" needed", slot);
        fix_by(findings, "Supply it with pmwal archive-push, or run pmwal skip-gap and take a new "
                         "base backup. Then raise max_slot_wal_keep_size.");
    } else if (limit < 0) {
        if (*idle_timeout)
            return;
        found(findings, "slot", SEVERITY_NOTE,
              "slot \"%s\" keeps WAL without limit, so a long outage of pmwal can fill the "
              "primary's disk",
              slot);
        fix_by(findings, "Set max_slot_wal_keep_size to what that disk can spare.");
    } else if (strcmp(state, "unreserved") == 0 || margin < limit / 4 || limit < max_wal_size) {
        found(
            findings, "slot", SEVERITY_WARNING,
            "slot \"%s\" loses WAL if pmwal falls another %s behind: max_slot_wal_keep_size is %s",
            slot, format_size(margin > 0 ? margin : 0).text, format_size(limit).text);
        fix_by(findings,
               "On the primary: ALTER SYSTEM SET max_slot_wal_keep_size = '%" PRIu64
               "MB'; SELECT pg_reload_conf();",
               4 * max_u64(limit, max_wal_size) / MIB);
    } else {
        found(findings, "slot", SEVERITY_OK,
              "slot \"%s\" keeps up to %s of WAL (max_slot_wal_keep_size)", slot,
              format_size(limit).text);
    }
}

static void check_primary_disk(struct checkup *checkup)
{
    const PGresult *row = check_row(checkup, "placement", QUESTION_PLACEMENT);
    if (!row || PQgetvalue(row, 0, 0)[0] != 't' || checkup->status->n_ring_paths == 0)
        return;
    /* Few roles may see data_directory, but it is every server process's working directory. */
    struct path data = PQgetisnull(row, 0, 1) ? path_format("/proc/%s/cwd", PQgetvalue(row, 0, 2))
                                              : path_format("%s", PQgetvalue(row, 0, 1));
    struct path wal = path_format("%s/pg_wal", data.text);
    const char *place = access(wal.text, F_OK) == 0 ? wal.text : data.text;
    bool ring_shares = true;
    for (size_t i = 0; i < checkup->status->n_ring_paths; i++)
        ring_shares &= same_disk(checkup->status->ring_paths[i], place);
    if (ring_shares || same_disk(checkup->status->archive_dir, place)) {
        found(&checkup->findings, "placement", SEVERITY_WARNING,
              "the %s and the primary's WAL are on one device, whose failure would take both",
              ring_shares ? "ring" : "archive");
        fix_by(&checkup->findings, "Put %s on another device, or run pmwal on another host.",
               ring_shares ? "ring_path" : "archive_dir");
    } else {
        found(&checkup->findings, "placement", SEVERITY_NOTE,
              "the primary is on this host, whose loss would take pmwal's copy too");
        fix_by(&checkup->findings, "To survive that, run pmwal on another host.");
    }
}

/* The rest would describe the wrong server. */
static bool check_identity(struct checkup *checkup)
{
    struct findings *findings = &checkup->findings;
    const char *server = answer_to(&checkup->answers, QUESTION_IDENTITY)->server;
    const char *stored = checkup->status->system_id;
    const PGresult *row = check_row(checkup, "connection", QUESTION_IDENTITY);
    if (!row)
        return true;
    uint64_t system_id = (uint64_t)number_in(row, 0, 1);
    if (stored[0] && system_id != strtoull(stored, NULL, 10))
        found(findings, "connection", SEVERITY_CRITICAL,
              "%s is cluster %" PRIu64 ", but the store belongs to cluster %s", server, system_id,
              stored);
    else if (PQgetvalue(row, 0, 0)[0] == 't')
        found(findings, "connection", SEVERITY_CRITICAL,
              "%s is a standby, and no commit waits for a standby's own clients", server);
    else
        return true;
    fix_by(findings, "Point primary_conninfo at the primary of this store's cluster.");
    return false;
}

/* Among several daemons, check_quorum says whether the others are enough. */
void check_source(struct checkup *checkup)
{
    if (!checkup->status->from_standby)
        return;
    found(&checkup->findings, "source",
          checkup_is_of_several(checkup) ? SEVERITY_WARNING : SEVERITY_CRITICAL,
          "pmwal streams from %s, which is a standby, so no commit waits for it",
          checkup->status->primary);
    fix_by(&checkup->findings,
           "Put the primary in primary_conninfo, and restart pmwal. Then drop its slot \"%s\" on "
           "the standby.",
           checkup->status->slot);
}

/* A stream proves the connection, even if this user lacks its password. Only the daemon's own try
 * says whether it could connect again. */
static void check_replication(struct checkup *checkup)
{
    struct findings *findings = &checkup->findings;
    const struct answer *answer = answer_to(&checkup->answers, QUESTION_REPLICATION);
    struct error err = answer->failure;
    bool streams = strcmp(checkup->status->state, "streaming") == 0;
    if (streams && (answer->rows || !checkup->examiner)) {
        found(findings, "connection", SEVERITY_OK, "pmwal streams from %s",
              checkup->status->primary);
    } else if (answer->rows) {
        found(findings, "connection", SEVERITY_OK, "role \"%s\" may replicate from %s",
              answer->role, answer->server);
    } else {
        if (streams)
            host_warn_of_reconnect(&err);
        found(findings, "connection", streams ? SEVERITY_WARNING : SEVERITY_CRITICAL, "%s",
              err.message);
        fix_by(findings, "%s",
               err.hint[0] ? err.hint : "Start the primary, or correct primary_conninfo.");
    }
}

static bool has_answer(const struct answers *answers, enum question question)
{
    return answer_to(answers, question)->rows != NULL;
}

static bool ask_directly(const struct checkup *checkup, struct answers *answers, struct error *err)
{
    return answers_from_primary(answers, &checkup->settings,
                                strtoull(checkup->status->system_id, NULL, 10), err);
}

/* A primary that is up may admit this user where it does not admit the daemon. */
static void try_own_access(struct checkup *checkup)
{
    CLEANUP(answers_free) struct answers own = {0};
    struct error ignored;
    bool up = has_answer(&checkup->answers, QUESTION_REPLICATION) ||
              strcmp(checkup->status->state, "streaming") == 0;
    if (!up || !ask_directly(checkup, &own, &ignored) || !has_answer(&own, QUESTION_IDENTITY))
        return;
    answers_free(&checkup->answers);
    checkup->answers = own;
    own = (struct answers){0};
}

static bool gather_answers(struct checkup *checkup, struct member *examiner, struct error *err)
{
    if (examiner && answers_from_daemon(&checkup->answers, &examiner->client, err))
        checkup->examiner = examiner;
    else if (!ask_directly(checkup, &checkup->answers, err))
        return false;
    check_replication(checkup);
    if (checkup->examiner && !has_answer(&checkup->answers, QUESTION_IDENTITY))
        try_own_access(checkup);
    *err = answer_to(&checkup->answers, QUESTION_IDENTITY)->failure;
    return has_answer(&checkup->answers, QUESTION_IDENTITY);
}

static void check_each_daemon(struct checkup *checkup)
{
    FOR_EACH_MEMBER (member, &checkup->overview->group) {
        if (!member->answered || member_status(member)->from_standby ||
            (checkup_is_of_several(checkup) && !*member_status(member)->application_name))
            continue;
        checkup_select(checkup, member);
        check_slot(checkup);
        if (checkup->local && checkup->answers.from_this_host)
            check_primary_disk(checkup);
    }
    checkup->findings.daemon = NULL;
}

/* Among several daemons, check_quorum examines the primary's rule. */
void check_primary(struct checkup *checkup, struct member *examiner)
{
    bool alone = !checkup_is_of_several(checkup);
    struct error err;
    if (!gather_answers(checkup, examiner, &err)) {
        found(&checkup->findings, "primary", SEVERITY_UNKNOWN,
              "could not examine the primary's slot and settings: %s", err.message);
        if (checkup->examiner && !has_answer(&checkup->answers, QUESTION_REPLICATION))
            fix_by(&checkup->findings, "Repair the daemon's connection first, or give -d.");
        else
            fix_by(
                &checkup->findings,
                "This takes an ordinary connection: allow pmwal's role into database \"postgres\" "
                "in pg_hba.conf. While pmwal is down, check as a user who has its password. Or "
                "give -d.");
        if (alone && has_answer(&checkup->answers, QUESTION_REPLICATION))
            check_synchronous_names(checkup, QUESTION_REPLICATION);
        return;
    }
    if (!check_identity(checkup))
        return;
    checkup->has_sql = true;
    if (alone) {
        check_synchronous_names(checkup, QUESTION_RULE);
        check_synchronous_state(checkup);
    }
    check_synchronous_commit(checkup);
    check_each_daemon(checkup);
    check_patroni(checkup);
}

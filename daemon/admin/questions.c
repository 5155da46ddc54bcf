#include "admin/questions.h"

#include "walreceiver/hosts.h"

#define ON_THIS_HOST "inet_server_addr() IS NULL OR inet_server_addr() = inet_client_addr()"

const struct question_text questions[QUESTION_COUNT] = {
    [QUESTION_REPLICATION] = {"replication", 1, "SHOW synchronous_standby_names"},
    [QUESTION_IDENTITY] = {"identity", 2,
                           "SELECT pg_is_in_recovery(), system_identifier"
                           " FROM pg_control_system()"},
    [QUESTION_RULE] = {"rule", 1, "SHOW synchronous_standby_names"},
    [QUESTION_STANDBYS] = {"standbys", 2,
                           "SELECT min(application_name), count(*) FROM " STREAMING_STANDBYS
                           " GROUP BY lower(application_name) ORDER BY 1"},
    [QUESTION_SLOT_HOLDERS] =
        {"slot_holders", 7,
         "SELECT slot_name, state, sync_state, current_setting('synchronous_standby_names'),"
         " (SELECT min(pid) FROM pg_stat_replication other WHERE other.pid <> r.pid AND"
         "  lower(other.application_name) = lower(r.application_name)), application_name,"
         " quote_ident(current_user)"
         " FROM pg_stat_replication r JOIN pg_replication_slots ON active_pid = pid"},
    [QUESTION_SLOTS] = {"slots", 6,
                        "SELECT slot_name, wal_status, safe_wal_size,"
                        " pg_size_bytes(current_setting('max_slot_wal_keep_size')),"
                        " pg_size_bytes(current_setting('max_wal_size')),"
                        " nullif(current_setting('idle_replication_slot_timeout', true), '0')"
                        " FROM pg_replication_slots WHERE slot_type = 'physical'"},
    [QUESTION_SERVER_COMMIT] =
        {"server_commit", 1,
         "SELECT setting FROM pg_settings WHERE name = 'synchronous_commit' AND source IN"
         " ('default', 'configuration file', 'command line', 'environment variable')"},
    [QUESTION_SCOPED_COMMIT] =
        {"scoped_commit", 3,
         "SELECT split_part(item, '=', 2),"
         " coalesce('role ' || quote_ident(rolname), 'every role') ||"
         "  coalesce(' in database ' || quote_ident(datname), ''),"
         " 'ALTER ROLE ' || coalesce(quote_ident(rolname), 'ALL') ||"
         "  coalesce(' IN DATABASE ' || quote_ident(datname), '') || ' RESET synchronous_commit;'"
         " FROM pg_db_role_setting CROSS JOIN unnest(setconfig) item"
         " LEFT JOIN pg_roles r ON r.oid = setrole LEFT JOIN pg_database d ON d.oid = setdatabase"
         " WHERE item LIKE 'synchronous_commit=%' ORDER BY 2"},
    /* The process is one of the server's own, which outlasts this session. */
    [QUESTION_PLACEMENT] =
        {"placement", 3,
         "SELECT " ON_THIS_HOST ", (SELECT setting FROM pg_settings WHERE name = 'data_directory'),"
         " (SELECT min(pid) FROM pg_stat_activity WHERE datid IS NULL AND usesysid IS NULL)"},
    /* The command may hold a password, so only facts about it leave the server. They are NULL for a
     * role that may not see it. The server replaces %p and %%, and stops at any other. */
    [QUESTION_COMPLETION] =
        {"completion", 10,
         "SELECT quote_ident(current_user), " ON_THIS_HOST ", command <> '',"
         " regexp_replace(command, '%[p%]', '', 'g') !~ '%', replace(command, '%%', '') ~ '%p',"
         " command ~ 'complete-wal( |$)', command ~ '[[$`*?~]',"
         " (SELECT count(*) FROM regexp_matches(command, '[[:space:]][\"'']?--server', 'g')),"
         " command ~ '[[:space:]](-D|--directory)',"
         " CASE WHEN command !~ '--server' THEN btrim(substring(command FROM"
         "  '[[:space:]](?:-c|--config)[[:space:]=]*(''[^'']*''|\"[^\"]*\"|[^[:space:]]+)'),"
         "  '''\"') END"
         " FROM (SELECT (SELECT setting FROM pg_settings WHERE name = 'wal_complete_command'))"
         "  AS s (command) WHERE current_setting('wal_direct_commit', true) = 'remote'"},
    /* A subscription makes a pg_..._sync_... slot for as long as it copies a table. */
    [QUESTION_LOGICAL_SLOTS] =
        {"logical_slots", 4,
         "SELECT count(*), string_agg(slot_name, ', ' ORDER BY slot_name)"
         "  FILTER (WHERE to_jsonb(s) ->> 'failover' IS DISTINCT FROM 'true'),"
         " current_setting('synchronous_standby_names'),"
         " current_setting('synchronized_standby_slots', true) IS NOT NULL"
         " FROM pg_replication_slots s"
         " WHERE slot_type = 'logical' AND NOT temporary AND slot_name !~ '^pg_[0-9]+_sync_'"},
    [QUESTION_AWAITED_SLOTS] =
        {"awaited_slots", 3,
         "SELECT slot_name, application_name, slot_name = ANY (regexp_split_to_array("
         "  lower(current_setting('synchronized_standby_slots', true)), '[[:space:],\"]+'))"
         " FROM pg_replication_slots LEFT JOIN pg_stat_replication ON pid = active_pid"
         " WHERE slot_type = 'physical' AND NOT temporary ORDER BY 3 DESC, active DESC, 1"},
    [QUESTION_PATRONI] =
        {"patroni", 3,
         "SELECT has_function_privilege('pg_read_file(text)', 'EXECUTE'),"
         " quote_ident(current_user), system_identifier FROM pg_control_system()"
         " WHERE EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE 'Patroni%')"},
    /* Of the hook, which may hold a password, only the words that check looks for are kept. */
    [QUESTION_PATRONI_CONFIG] =
        {"patroni_config", 1,
         "SELECT jsonb_build_object('synchronous_mode', c -> 'synchronous_mode',"
         " 'maximum_lag_on_failover', c -> 'maximum_lag_on_failover', 'slots', c -> 'slots',"
         " 'ignore_slots', c -> 'ignore_slots', 'postgresql', jsonb_strip_nulls(jsonb_build_object("
         "  'use_slots', c #> '{postgresql,use_slots}', 'pre_promote', CASE WHEN hook <> '' THEN"
         "   concat('...', substring(hook FROM 'pmwal(?= promote)'),"
         "    substring(hook FROM ' promote'), substring(hook FROM '--no-promote')) END)))"
         " FROM CAST(pg_read_file('" PATRONI_DYNAMIC_FILE "') AS jsonb) c,"
         "  jsonb_extract_path_text(c, 'postgresql', 'pre_promote') hook"},
    /* Patroni keeps a copy of each declared slot on its replicas, and advances it. It is the one to
     * give these two settings on the command line. */
    [QUESTION_IDLE_SLOTS] =
        {"idle_slots", 2,
         "SELECT slot_name, coalesce(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()"
         "  ELSE pg_current_wal_lsn() END - restart_lsn, 0)"
         " FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT active"
         " AND (SELECT count(*) < 2 FROM pg_settings WHERE source = 'command line'"
         "  AND name IN ('cluster_name', 'track_commit_timestamp')) ORDER BY 1"},
};

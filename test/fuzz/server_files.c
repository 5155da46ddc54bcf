#include "fuzz/server_files.h"

#include <fcntl.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/calling_server.h"
#include "cli/check/patroni_nodes.h"
#include "cli/pgdata.h"
#include "cli/rejoin/rejoin.h"
#include "cli/restore/server.h"
#include "cli/setup/setup.h"
#include "config/syntax.h"
#include "fuzz/harness.h"

#define VERSION 15
#define BANNER "postgres (PostgreSQL) 15.4\n"
#define DATA "data" /* the working directory, while a reader runs */

static struct restore restore;

static void write_text(const char *path, const char *text)
{
    fuzz_write(path, text, strlen(text));
}

/* ---- Programs ---- */

static void read_version(char *text, size_t size)
{
    struct programs programs;
    struct error err;
    fuzz_program("postgres", text, size, false);
    if (programs_find(VERSION, restore.programs.bindir.text, NULL, &programs, &err))
        assert(strstr(text, "15"));
}

static void read_messages(char *text, size_t size)
{
    struct error err;
    fuzz_program("postgres", text, size, true);
    assert(!programs_run(&restore.programs, WORDS("postgres"), NULL, &err));
    assert(!strchr(err.message, '\n'));
}

static void read_controldata(char *text, size_t size)
{
    struct data_directory data = {.given_bindir = restore.programs.bindir.text};
    struct error err;
    write_text("PG_VERSION", "15\n");
    fuzz_program("postgres", BANNER, strlen(BANNER), false);
    fuzz_program("pg_controldata", text, size, false);
    if (data_directory_inspect(&data, ".", &err))
        assert(cluster_identity_is_valid(&data.cluster));
}

/* ---- rejoin and archive-get ---- */

/* The line begins with a program, which is run. So the input is only its arguments. */
static void read_options(char *text, size_t size)
{
    AUTO_FREE char *line = text_format("%s \"-i\" \"%s", fuzz_program_path("postgres").text, text);
    /* With these two given, no path in the file is used. Nor is any program found. */
    struct data_directory given = {.given_bindir = restore.data.text, .given_config_file = "a"};
    struct error err;
    (void)size;
    write_text("postmaster.opts", line);
    fuzz_program("postgres", "always", strlen("always"), false);
    assert(server_archives_elsewhere());
    write_text("postmaster.opts", text);
    write_text("PG_VERSION", "15\n");
    assert(!data_directory_inspect(&given, ".", &err));
}

/* A second run must find nothing left to change. */
static void rewrite_for_rejoin(char *text, size_t size)
{
    static const struct rejoin rejoin = {.restore_command = "a"};
    struct error err;
    fuzz_write(AUTO_CONF, text, size);
    fuzz_program("rm", "", 0, false);
    fuzz_require(configure_for_rewind(&rejoin, &err), &err);
    AUTO_FREE char *once = pgdata_read(".", AUTO_CONF);
    fuzz_require(configure_no_start(&err), &err);
    AUTO_FREE char *twice = pgdata_read(".", AUTO_CONF);
    assert(strcmp(once, twice) == 0);
}

static void read_resumed(char *text, size_t size)
{
    static const struct rejoin rejoin = {.data.cluster.segment_size = MIB, .switchpoint = 16 * MIB};
    fuzz_write("pg_wal/direct_commit_resumed", text, size);
    assert(!rejoin_resumed_short(&rejoin) || memchr(text, '/', size));
}

static void read_slot(char *text, size_t size)
{
    fuzz_write("pg_replslot/a/state", text, size);
    assert(data_directory_slot_position("a") == 0 || size > 96);
}

/* ---- restore ---- */

/* No line of a copy's configuration may be left that starts the original. */
static void clean_for_restore(char *text, size_t size)
{
    char *include = strcasestr(text, "include");
    struct error err;
    fuzz_confine_includes(text);
    /* One include is left in all, since n of a file in itself have it read n^10 times. */
    for (char *c = include; c && (c = strcasestr(c + 1, "include"));)
        *c = '_';
    fuzz_write("postgresql.conf", text, size);
    if (include)
        *include = '_';
    fuzz_write(AUTO_CONF, text, size);
    fuzz_program("pg_controldata", "", 0, false);
    bool prepared = configure_prepare(&restore, &err);
    AUTO_FREE char *cleaned = pgdata_read(".", "postgresql.conf");
    free(TAKE(restore.control));
    for (char *rest = cleaned; prepared && rest;) {
        struct assignment line;
        if (syntax_parse_line(strsep(&rest, "\n"), &line, &err) && line.name)
            assert(strcasecmp(line.name, "data_directory") != 0);
    }
}

/* This process is not its own child, so it stands for a server that has stopped. */
static void read_server_log(char *text, size_t size)
{
    struct private_server server = {&restore, getpid()};
    struct error err;
    bool ready;
    fuzz_write(fuzz_path("server.log").text, text, size);
    assert(!private_server_is_ready(&server, &ready, &err) && !strchr(err.message, '\n'));
}

static void read_external_label(char *text, size_t size)
{
    Pmwal__Backup backup = PMWAL__BACKUP__INIT;
    struct error err;
    int version;
    backup.path = restore.data.text;
    backup.start_lsn = 0x2000028;
    fuzz_write("backup_label", text, size);
    fuzz_write("PG_VERSION", text, size);
    assert(!external_check(&backup, &version, &err) || strstr(text, "2000028"));
}

static void read_tablespace_map(char *text, size_t size)
{
    struct error err;
    fuzz_write("tablespace_map", text, size);
    external_check_links(&restore, &err);
}

/* ---- setup ---- */

/* Whatever the file was, its last line must be the new value. */
static void rewrite_for_setup(char *text, size_t size)
{
    static struct setup setup;
    struct error err;
    setup.file = path_format("pmwal.conf");
    snprintf(setup.settings.slot, sizeof(setup.settings.slot), "new");
    fuzz_write(setup.file.text, text, size);
    fuzz_require(settings_step.apply(&setup, &err), &err);
    AUTO_FREE char *written = pgdata_read(".", setup.file.text);
    const char *last = (char *)memrchr(written, '\n', strlen(written) - 1) + 1;
    assert(starts_with(last, "slot = ") && strstr(last, "new"));
}

/* ---- Patroni ---- */

static void read_patroni_file(char *text, size_t size)
{
    static struct patroni_node node;
    fuzz_write("patroni.yml", text, size);
    if (patroni_read_node("patroni.yml", &node))
        assert(node.has_hook || !node.hook.text[0]);
}

static void read_patroni_command(char *text, size_t size)
{
    const char *file = patroni_file_argument(text, size);
    assert(!file || (file > text && file < text + size));
}

#define SEED(literal) literal, sizeof(literal) - 1
#define SIXTEEN "0123456789abcdef"

static const struct reader {
    const char *heading;
    void (*read)(char *text, size_t size);
    const char *seed;
    size_t seed_size;
} readers[] = {
    {"postgres --version\n", read_version, SEED(BANNER)},
    {"postgres fails\n", read_messages, SEED("FATAL:  a\n\tHINT:  b\n")},
    {"pg_controldata\n", read_controldata,
     SEED("Database system identifier: 7\nDatabase cluster state: shut down\n"
          "Latest checkpoint location: 0/28\nMinimum recovery ending location: 0/0\n"
          "WAL block size: 8192\nBytes per WAL segment: 1048576\n")},
    {"postmaster.opts\n", read_options, SEED("/b/postgres \"-D\" \"d\" \"--config_file=/c\"\n")},
    {"rejoin's " AUTO_CONF "\n", rewrite_for_rejoin, SEED("a = 1\nRestore_Command='b'\n")},
    {"direct_commit_resumed\n", read_resumed, SEED("0000\n00000000/00FFFF00\n")},
    {"a slot's state\n", read_slot,
     SEED("\xA1\x1C\x05\x01" SIXTEEN SIXTEEN SIXTEEN SIXTEEN SIXTEEN SIXTEEN SIXTEEN)},
    {"restore's postgresql.conf\n", clean_for_restore,
     SEED(" data_directory = 'a'\nshared_preload_libraries = 'b'\ndynamic_library_path = 'c'\n"
          "recovery_target_xid 1\ninclude_dir '.'\n")},
    {"server.log\n", read_server_log, SEED("LOG:  a\n1 FATAL:  b\nHINT:  c\nLOG:  d\n")},
    {"backup_label\n", read_external_label, SEED("START WAL LOCATION: 0/2000028 (file 1)\n")},
    {"tablespace_map\n", read_tablespace_map, SEED("\n16384 /a\n")},
    {"setup's pmwal.conf\n", rewrite_for_setup, SEED("slot = old\r\n# a\n\nstream = on")},
    {"patroni.yml\n", read_patroni_file,
     SEED("name: &a b\npostgresql:\n  data_dir: *a\n  pre_promote: >-\n    c\nd: [{e: f}]\n")},
    {"patroni's command line\n", read_patroni_command, SEED("python3\0/bin/patroni\0a.yml\0")},
};

static bool remove_entry(void *context, const char *name, struct error *err)
{
    (void)context, (void)err;
    remove(name);
    return true;
}

bool server_files_read(char *text, size_t size)
{
    const struct reader *reader = readers;
    struct error err;
    while (!starts_with(text, reader->heading))
        if (++reader == readers + COUNT_OF(readers))
            return false;
    AUTO_CLOSE int before = file_open(".", O_PATH, &err);
    assert(chdir(restore.data.text) == 0);
    reader->read(text + strlen(reader->heading), size - strlen(reader->heading));
    fuzz_require(directory_each(".", remove_entry, NULL, &err), &err);
    assert(fchdir(before) == 0);
    return true;
}

void server_files_prepare(void)
{
    static Pmwal__Backup facts = PMWAL__BACKUP__INIT;
    static const struct stored_backup backup = {.facts = &facts};
    struct error err;
    restore.copy = true;
    restore.backup = &backup;
    restore.work = fuzz_path("");
    restore.data = fuzz_path(DATA);
    restore.programs.bindir = fuzz_program_path("");
    /* A file in each keeps the directory from one input to the next. */
    fuzz_require(directory_create(fuzz_path(DATA "/pg_wal").text, &err) &&
                     directory_create(fuzz_path(DATA "/pg_replslot/a").text, &err),
                 &err);
    write_text(fuzz_path(DATA "/pg_wal/direct_commit_resumed").text, "");
    write_text(fuzz_path(DATA "/pg_replslot/a/state").text, "");
    for (const struct reader *reader = readers; reader < readers + COUNT_OF(readers); reader++) {
        char input[KIB];
        char *end = mempcpy(stpcpy(input, reader->heading), reader->seed, reader->seed_size);
        fuzz_seed(input, (size_t)(end - input));
    }
}

/* Which backups the rules keep, what unpacking refuses, and the stored records. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "backup/expire.h"
#include "backup/label.h"
#include "backup/unpack.h"
#include "config/address.h"
#include "support.h"

#define DAY 86400
#define NOW (100 * DAY)

/* One letter a backup, a day apart, the last a day old: f full, i incremental on the one before,
 * x external, d damaged, o on another history, u unmounted. The outcome has "-" for those that
 * expire, and ends in "!" if older WAL may go. */
static void assert_keeps(int count, int days, const char *backups, const char *expected)
{
    static struct settings settings;
    static struct known_backup items[8];
    Pmwal__Backup records[COUNT_OF(items)];
    struct backup_set set = {items, strlen(backups)};
    char outcome[COUNT_OF(items) + 2] = "";
    settings.retain_backups = count;
    settings.recovery_window = (int64_t)days * DAY * NS_PER_S;
    for (size_t i = 0; i < set.count; i++) {
        char kind = backups[i];
        items[i] = (struct known_backup){format_number(i), &records[i], .absent = kind == 'u',
                                         .reaches_end = kind != 'o'};
        items[i].fault.message[0] = strchr("du", kind) ? '!' : '\0';
        pmwal__backup__init(&records[i]);
        records[i].kind = kind == 'x' ? KIND_EXTERNAL : KIND_FULL;
        records[i].parent = kind == 'i' ? items[i - 1].id.text : "";
        records[i].end_time = NOW - (int64_t)(set.count - i) * DAY + 1;
    }
    outcome[set.count] = backups_apply_rules(&set, &settings, NOW) ? '!' : '\0';
    for (size_t i = 0; i < set.count; i++)
        outcome[i] = items[i].expired ? '-' : backups[i];
    assert_string_equal(outcome, expected);
}

static void rules_keep_what_a_restore_may_need(void **state)
{
    (void)state;
    assert_keeps(0, 0, "fff", "fff");
    assert_keeps(3, 0, "ff", "ff");
    assert_keeps(2, 0, "ffff", "--ff!");
    assert_keeps(1, 0, "ffii", "-fii!");
    assert_keeps(2, 0, "fiff", "--ff!");
    assert_keeps(1, 0, "ffdou", "-fdou!");
    assert_keeps(1, 0, "udof", "u--f!");
    assert_keeps(1, 0, "xfxx", "-f-x!");
    assert_keeps(0, 2, "fffff", "--fff!");
    assert_keeps(0, 2, "ffdff", "-fdff!");
    assert_keeps(0, 9, "fff", "fff");
    assert_keeps(4, 2, "fffff", "-ffff!");
    assert_keeps(1, 3, "fffff", "-ffff!");
}

/* A header, and one block of content for a regular file. */
static size_t add_member(char *tar, const char *name, char type, const char *link)
{
    unsigned sum = 0;
    snprintf(tar, 100, "%s", name);
    snprintf(tar + 100, 8, "0004777");
    snprintf(tar + 124, 12, "%011o", type == '0' ? 5 : 0);
    snprintf(tar + 148, 109, "        %c%s", type, link);
    memcpy(tar + 257, (char[]){'u', 's', 't', 'a', 'r', 0, '0', '0'}, 8);
    for (size_t i = 0; i < 512; i++)
        sum += (unsigned char)tar[i];
    snprintf(tar + 148, 7, "%06o", sum & 0777777);
    return type == '0' ? 1024 : 512;
}

static bool unpack(const char *directory, const char *tar, size_t size, struct error *err)
{
    AUTO_UNPACKER struct unpacker *unpacker = NULL;
    return unpacker_open("base.tar", directory, &unpacker, err) &&
           unpacker_write(unpacker, tar, size, err) && unpacker_finish(unpacker, err);
}

static void unpacking_writes_nothing_outside_and_replaces_nothing(void **state)
{
    struct path inside = path_format("%s/inside", (char *)*state);
    struct path outside = path_format("%s/outside", (char *)*state);
    const struct {
        const char *name;
        char type;
        const char *cause;
    } members[] = {
        {"../outside", '0', "leads outside"},  {"pg_tblspc/../../outside", '5', "leads outside"},
        {outside.text, '0', "leads outside"},  {"link", '2', "symbolic link"},
        {"hard", '1', "not an ordinary file"}, {"pipe", '6', "not an ordinary file"},
    };
    char tar[8 * 512] = "";
    struct error err;
    struct stat status;
    assert_succeeds(directory_create(inside.text, &err));
    size_t size = add_member(tar, "./pg_tblspc/", '5', "");
    size += add_member(tar + size, "pg_tblspc/1", '2', "../..");
    size += add_member(tar + size, "file", '0', "");
    assert_succeeds(unpack(inside.text, tar, size + 1024, &err));
    assert_true(path_is_missing(path_format("%s/pg_tblspc/1", inside.text).text));
    assert_int_equal(stat(path_format("%s/file", inside.text).text, &status), 0);
    assert_int_equal(status.st_size, 5);
    assert_int_equal(status.st_mode & 07037, 0);
    assert_fails(unpack(inside.text, tar, size + 1024, &err), ERROR_OTHER, "File exists");

    for (size_t i = 0; i < COUNT_OF(members); i++) {
        memset(tar, 0, sizeof(tar));
        add_member(tar, members[i].name, members[i].type, "../outside");
        assert_fails(unpack(inside.text, tar, sizeof(tar), &err), ERROR_DAMAGE, members[i].cause);
    }
    memset(tar, 0, sizeof(tar));
    add_member(tar, "short", '0', "");
    assert_fails(unpack(inside.text, tar, 514, &err), ERROR_DAMAGE, "could not read");
    assert_true(path_is_missing(outside.text));
}

static void a_tablespaces_location_is_unescaped(void **state)
{
    const char *map = "1 /a\\\n2 b\n2 /c\\\\d\n";
    (void)state;
    assert_string_equal(tablespace_map_find(map, 1).text, "/a\n2 b");
    assert_string_equal(tablespace_map_find(map, 2).text, "/c\\d");
    assert_string_equal(tablespace_map_find(map, 3).text, "");
}

static void a_source_is_a_host_with_an_optional_port(void **state)
{
    static const char *const cases[][3] = {
        {"db2", "db2", ""},
        {"db2:5433", "db2", "5433"},
        {"::1", "::1", ""},
        {"[::1]:7", "::1", "7"},
        {"/run/a b:7", "/run/a b", "7"},
        {""},
        {":7"},
        {"db2:"},
        {"db2:70000"},
        {"a,b"},
        {"host=a"},
        {"[a"},
        {"postgresql://a"},
    };
    (void)state;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address;
        struct error err;
        assert_int_equal(server_address_parse(cases[i][0], &address, &err), cases[i][1] != NULL);
        if (cases[i][1]) {
            assert_string_equal(address.host, cases[i][1]);
            assert_string_equal(address.port, cases[i][2]);
        }
    }
}

static void a_failed_rehearsal_keeps_the_time_of_the_last_good_one(void **state)
{
    static struct settings settings;
    struct backup_env env = {NULL, &settings, &BACKUP_STATE_INIT};
    Pmwal__Rehearsal rehearsal = PMWAL__REHEARSAL__INIT;
    CLEANUP(rehearsals_free) Pmwal__Backups *read = NULL;
    struct error err;
    snprintf(settings.archive_dir, sizeof(settings.archive_dir), "%s", (char *)*state);
    assert_succeeds(directory_create(path_format("%s/pmwal", (char *)*state).text, &err));
    assert_fails(rehearsals_read(*state, &read, &err), ERROR_ABSENT, "rehearsals");
    rehearsal.succeeded = true;
    assert_succeeds(rehearsals_add(&env, &rehearsal, &err));
    rehearsal.succeeded = false;
    assert_succeeds(rehearsals_add(&env, &rehearsal, &err));
    assert_succeeds(rehearsals_read(*state, &read, &err));
    assert_false(read->last_rehearsal->succeeded);
    assert_true(read->last_good_rehearsal_time > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_keep_what_a_restore_may_need),
        test_in_directory(unpacking_writes_nothing_outside_and_replaces_nothing),
        cmocka_unit_test(a_tablespaces_location_is_unescaped),
        cmocka_unit_test(a_source_is_a_host_with_an_optional_port),
        test_in_directory(a_failed_rehearsal_keeps_the_time_of_the_last_good_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

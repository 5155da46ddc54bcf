/* The listener's pure parts, and its tables. */
#include <arpa/inet.h>
#include <fcntl.h>

#include "server/accounts.h"
#include "server/sockets.h"
#include "unit/support.h"
#include "walsender/grammar.h"
#include "walsender/slots.h"

static struct replication_command parsed(const char *text)
{
    struct replication_command command;
    struct error err;
    assert_succeeds(replication_parse(text, &command, &err));
    return command;
}

static void commands_parse_in_every_spelling_that_clients_use(void **state)
{
    (void)state;
    struct replication_command start =
        parsed(" start_replication SLOT \"S\"\"1\" PHYSICAL 1A/2b TIMELINE 4294967295 ; ");
    assert_int_equal(start.verb, VERB_START_REPLICATION);
    assert_string_equal(start.name, "S\"1");
    assert_int_equal(start.start, 0x1A0000002B);
    assert_int_equal(start.timeline, UINT32_MAX);
    assert_string_equal(parsed("DROP_REPLICATION_SLOT Far WAIT").name, "far");
    assert_true(parsed("CREATE_REPLICATION_SLOT s TEMPORARY PHYSICAL RESERVE_WAL").temporary);
    assert_true(parsed("CREATE_REPLICATION_SLOT s PHYSICAL ( RESERVE_WAL)").reserve_wal);
    assert_true(parsed("CREATE_REPLICATION_SLOT s PHYSICAL (RESERVE_WAL 'true')").reserve_wal);
    assert_false(parsed("CREATE_REPLICATION_SLOT s PHYSICAL (RESERVE_WAL false)").reserve_wal);
    assert_false(parsed("CREATE_REPLICATION_SLOT s PHYSICAL").reserve_wal);
    assert_int_equal(parsed(";").verb, VERB_EMPTY);
    assert_int_equal(parsed("SHOWER").verb, VERB_UNSUPPORTED);
}

static void malformed_commands_are_syntax_errors(void **state)
{
    static const char *const texts[] = {
        "IDENTIFY_SYSTEM; SHOW a",
        "SHOW",
        "SHOW \"open",
        "TIMELINE_HISTORY 0",
        "TIMELINE_HISTORY 4294967296",
        "START_REPLICATION SLOT \"\" 0/0",
        "START_REPLICATION 0/0 TIMELINE",
        "CREATE_REPLICATION_SLOT s",
        "CREATE_REPLICATION_SLOT s PHYSICAL (RESERVE_WAL",
        "(",
    };
    struct replication_command command;
    struct error err;
    (void)state;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        assert_fails(replication_parse(texts[i], &command, &err), ERROR_OTHER, "syntax error");
}

/* The password is "pencil". Python's hashlib and hmac gave the keys and signatures. */
static void scram_accepts_the_right_proof_and_no_change_to_it(void **state)
{
    static const char first[] = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
    struct scram scram = {0};
    bool proved;
    struct error err;
    (void)state;
    assert_succeeds(scram_parse_verifier(
        "SCRAM-SHA-256$4096:W22ZaJ0SNY7soEsUEjb6gQ==$WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=:"
        "wfPLwcE6nTWhTAmQ7tl2KeoiWGPlZqQxSrmfPwDl2dU=",
        &scram.secret, &err));
    assert_succeeds(scram_first(&scram, SCRAM_MECHANISM, first, strlen(first), &err));
    assert_string_equal(
        scram.response,
        "r=rOprNGfwEbeRWgbNEkqOAAAAAAAAAAAAAAAAAAAAAAAA,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096");

    char final[] = "c=biws,r=rOprNGfwEbeRWgbNEkqOAAAAAAAAAAAAAAAAAAAAAAAA,p="
                   "mntKIUEeVuwvGnQqxdBzzYsjAdKe5WlTo6ayg08QksM=";
    struct scram attempt = scram;
    assert_succeeds(scram_final(&attempt, final, strlen(final), &proved, &err));
    assert_true(proved);
    assert_string_equal(attempt.response, "v=QqRPQK3uxpODfs84WEd7H7b1NyEZnAnZ5gzTU6DCceg=");
    for (size_t i = 0; i < strlen(final); i++) {
        attempt = scram;
        final[i] ^= 1;
        scram_final(&attempt, final, strlen(final), &proved, &err);
        assert_false(proved);
        final[i] ^= 1;
    }
}

static bool is_loopback(const char *text)
{
    struct sockaddr_storage address = {.ss_family = strchr(text, ':') ? AF_INET6 : AF_INET};
    void *bytes = address.ss_family == AF_INET ? (void *)&((struct sockaddr_in *)&address)->sin_addr
                                               : &((struct sockaddr_in6 *)&address)->sin6_addr;
    assert_int_equal(inet_pton(address.ss_family, text, bytes), 1);
    return address_is_loopback(&address);
}

static void only_loopback_addresses_are_spared_tls(void **state)
{
    (void)state;
    assert_true(is_loopback("127.0.0.1") && is_loopback("127.9.9.9") && is_loopback("::1"));
    assert_false(is_loopback("192.0.2.127") || is_loopback("0.0.0.0") || is_loopback("::"));
    assert_false(is_loopback("2001:db8::1") || is_loopback("::ffff:192.0.2.1"));
}

static void any_changed_bit_in_the_slots_file_is_damage(void **state)
{
    AUTO_SLOTS struct slots *slots = NULL;
    AUTO_FREE char *bytes = NULL;
    struct path path = path_format("%s/pmwal/slots", (char *)*state);
    struct slot list[SLOTS_MAX];
    size_t size;
    struct error err;
    assert_succeeds(directory_create(path_parent(path.text).text, &err));
    assert_succeeds(slots_open(*state, &slots, &err));
    assert_succeeds(slots_create(slots, "temporary", state, 1, &err));
    assert_succeeds(slots_create(slots, "kept", NULL, MIB, &err));
    slots_close(&slots);
    assert_succeeds(slots_open(*state, &slots, &err));
    assert_int_equal(slots_list(slots, list), 1);
    assert_int_equal(list[0].record.restart_lsn, MIB);
    slots_close(&slots);

    assert_succeeds(file_read_text(path.text, MIB, &bytes, &size, &err));
    AUTO_CLOSE int fd = file_open(path.text, O_WRONLY, &err);
    for (size_t bit = 0; bit < size * 8; bit++) {
        bytes[bit / 8] ^= 1 << bit % 8;
        assert_succeeds(file_write(fd, path.text, 0, bytes, size, &err));
        assert_fails(slots_open(*state, &slots, &err), ERROR_DAMAGE, "is damaged");
        bytes[bit / 8] ^= 1 << bit % 8;
    }
}

static void a_change_of_slots_that_cannot_be_saved_is_undone(void **state)
{
    AUTO_SLOTS struct slots *slots = NULL;
    struct path obstacle = path_format("%s/pmwal/slots.spare", (char *)*state);
    struct slot slot;
    struct error err;
    assert_succeeds(directory_create(path_parent(obstacle.text).text, &err));
    assert_succeeds(slots_open(*state, &slots, &err));
    assert_succeeds(slots_create(slots, "old", NULL, MIB, &err));
    assert_succeeds(file_remove(obstacle.text, &err));
    assert_succeeds(directory_create(obstacle.text, &err));
    assert_fails(slots_create(slots, "new", NULL, MIB, &err), ERROR_OTHER, "slots.spare");
    assert_fails(slots_drop(slots, "old", NULL, &err), ERROR_OTHER, "slots.spare");
    assert_true(slots_find(slots, "old", &slot));
    assert_false(slots_find(slots, "new", &slot));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(commands_parse_in_every_spelling_that_clients_use),
        cmocka_unit_test(malformed_commands_are_syntax_errors),
        cmocka_unit_test(scram_accepts_the_right_proof_and_no_change_to_it),
        cmocka_unit_test(only_loopback_addresses_are_spared_tls),
        test_in_directory(any_changed_bit_in_the_slots_file_is_damage),
        test_in_directory(a_change_of_slots_that_cannot_be_saved_is_undone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

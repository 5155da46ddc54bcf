/* The limit on failed logins, under a clock of the test's own. */
#include <arpa/inet.h>
#include <stdio.h>

#include "server/throttle.h"
#include "unit/support.h"

#define LIMIT 6
#define START (1000 * NS_PER_S)

static struct throttle throttle;

static int64_t attempt(const char *address, const char *user, bool wrong, int64_t now)
{
    struct sockaddr_storage peer = {.ss_family = strchr(address, ':') ? AF_INET6 : AF_INET};
    void *place = peer.ss_family == AF_INET ? (void *)&((struct sockaddr_in *)&peer)->sin_addr
                                            : (void *)&((struct sockaddr_in6 *)&peer)->sin6_addr;
    assert_int_equal(inet_pton(peer.ss_family, address, place), 1);
    return throttle_attempt(&throttle, login_key_of(&peer, user), LIMIT, wrong, now);
}

static void use_up(const char *address, const char *user, int64_t now)
{
    for (int i = 0; i < LIMIT; i++)
        assert_int_equal(attempt(address, user, true, now), 0);
}

static int start_afresh(void **state)
{
    (void)state;
    throttle_init(&throttle);
    return 0;
}

static void failures_are_forgiven_at_the_stated_rate(void **state)
{
    (void)state;
    use_up("192.0.2.1", "a", START);
    assert_int_equal(attempt("192.0.2.1", "a", false, START), 10 * NS_PER_S);
    /* A refused attempt does not lengthen the wait, and a success does not shorten the next. */
    assert_int_equal(attempt("192.0.2.1", "a", true, START + 9 * NS_PER_S), NS_PER_S);
    assert_int_equal(attempt("192.0.2.1", "a", false, START + 10 * NS_PER_S), 0);
    assert_int_equal(attempt("192.0.2.1", "a", true, START + 10 * NS_PER_S), 0);
    assert_int_equal(attempt("192.0.2.1", "a", true, START + 10 * NS_PER_S), 10 * NS_PER_S);

    use_up("192.0.2.1", "a", 9 * START);
    assert_int_not_equal(attempt("192.0.2.1", "a", true, 9 * START), 0);
}

static void the_limit_is_for_one_user_of_one_host(void **state)
{
    (void)state;
    use_up("192.0.2.1", "a", START);
    use_up("2001:db8::1", "a", START);
    assert_int_equal(attempt("192.0.2.1", "b", false, START), 0);
    assert_int_equal(attempt("192.0.2.2", "a", false, START), 0);
    assert_int_equal(attempt("2001:db8:0:1::1", "a", false, START), 0);
    assert_int_not_equal(attempt("::ffff:192.0.2.1", "a", false, START), 0);
    assert_int_equal(attempt("2001:db8::2", "a", false, START), 0);
}

static void many_names_or_addresses_do_not_lift_the_limit(void **state)
{
    char text[32];
    (void)state;
    use_up("192.0.2.1", "a", START);
    for (int i = 0; i < 10 * LIMIT; i++) {
        snprintf(text, sizeof(text), "user%d", i);
        assert_int_equal(attempt("192.0.2.2", text, true, START), 0);
        snprintf(text, sizeof(text), "2001:db8:ffff::%x", i);
        assert_int_equal(attempt(text, "a", true, START), 0);
    }
    for (int i = 0; i < 2 * THROTTLE_ENTRIES; i++) {
        snprintf(text, sizeof(text), "2001:db8:%x::1", i);
        assert_int_equal(attempt(text, "a", true, START), 0);
    }
    assert_int_not_equal(attempt("192.0.2.1", "a", false, START), 0);
    assert_int_not_equal(attempt("192.0.2.2", "new", false, START), 0);
    assert_int_not_equal(attempt("2001:db8:ffff::ffff", "a", false, START), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(failures_are_forgiven_at_the_stated_rate, start_afresh),
        cmocka_unit_test_setup(the_limit_is_for_one_user_of_one_host, start_afresh),
        cmocka_unit_test_setup(many_names_or_addresses_do_not_lift_the_limit, start_afresh),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

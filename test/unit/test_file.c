/* The file operations. */
#include <sys/stat.h>

#include "unit/support.h"

static void a_replaced_file_gets_its_parts_and_not_a_stale_drafts_mode(void **state)
{
    struct path path = path_format("%s/users", (char *)*state);
    struct path draft = path_format("%s.new", path.text);
    const struct iovec parts[] = {{"one ", 4}, {"", 0}, {"two", 3}};
    AUTO_FREE char *text = NULL;
    struct stat status;
    struct error err;
    size_t size;
    assert_succeeds(
        file_replace(draft.text, FILE_MODE, &(struct iovec){"left by a crash", 15}, 1, &err));
    assert_int_equal(chmod(draft.text, 0666), 0);

    assert_succeeds(file_replace(path.text, 0600, parts, COUNT_OF(parts), &err));
    assert_succeeds(file_read_text(path.text, KIB, &text, &size, &err));
    assert_string_equal(text, "one two");
    assert_int_equal(stat(path.text, &status), 0);
    assert_int_equal(status.st_mode & ALLPERMS, 0600);
    assert_true(path_is_missing(draft.text));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_directory(a_replaced_file_gets_its_parts_and_not_a_stale_drafts_mode),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

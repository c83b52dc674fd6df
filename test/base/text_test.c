#include <errno.h>
#include <string.h>

#include "base/error.h"
#include "base/text.h"
#include "support/unit.h"

static void a_hostile_name_stays_on_its_line(void **state)
{
    struct sb_error error;
    sb_fail(&error, SB_IO, "no %s", "a\nb\033[2J\xc2\x9b caf\xc3\xa9 %s");
    assert_string_equal(error.message, "no a\\x0ab\\x1b[2J\\xc2\\x9b caf\xc3\xa9 %s");
    (void)state;
}

static void a_long_message_is_cut_between_escapes(void **state)
{
    char name[3000] = {0};
    memset(name, '\n', sizeof(name) - 1);
    struct sb_error error;
    sb_fail(&error, SB_IO, "%s", name);
    assert_int_equal(strlen(error.message), sizeof(error.message) - 4);
    (void)state;
}

static void an_error_can_be_wrapped_in_place(void **state)
{
    struct sb_error error;
    assert_int_equal(sb_fail_errno(&error, -EACCES, "cannot open x"), SB_DENIED);
    assert_int_equal(sb_fail(&error, SB_UNREACHABLE, "first, %s", error.message), SB_UNREACHABLE);
    assert_string_equal(error.message, "first, cannot open x: Permission denied");
    (void)state;
}

static void a_uuid_has_its_usual_form(void **state)
{
    const uint8_t uuid[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 0xff};
    char text[SB_UUID_TEXT];
    assert_string_equal(sb_uuid_text(text, uuid), "00010203-0405-0607-0809-0a0b0c0d0eff");
    (void)state;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hostile_name_stays_on_its_line),
        cmocka_unit_test(a_long_message_is_cut_between_escapes),
        cmocka_unit_test(an_error_can_be_wrapped_in_place),
        cmocka_unit_test(a_uuid_has_its_usual_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

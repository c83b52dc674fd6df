#include "counter/contract.h"

static void good_specs_pass(void **state)
{
    (void)state;
    const char *const specs[] = {
        NULL,
        "none",
        "file:a",
        "file:/a b,slot=1",
        "rpmb:/a",
        "rpmb:/a,slot=0",
        "rpmb:/a,slot=65535",
        "NONE",
        "File:a",
        "RPMB:/a",
        "tpm",
        "TPM",
        "tpm:",
        "tpm:device:/a",
        "tpm:tabrmd",
        "tpm:swtpm:path=/a,b",
    };
    for (size_t i = 0; i < SB_COUNT_OF(specs); i++)
        assert_succeeds(sb_counter_check_spec(specs[i], &error), &error);
}

static void bad_specs_are_usage_errors(void **state)
{
    (void)state;
    const char *const specs[] = {
        "",
        "file",
        "file:",
        "nonesuch",
        "none:a",
        "/a",
        "rpmb:",
        "rpmb:a",
        "rpmb:,slot=1",
        "rpmb:/a,",
        "rpmb:/a,slot=",
        "rpmb:/a,slot=-1",
        "rpmb:/a,slot=1x",
        "rpmb:/a,slot=65536",
        "rpmb:/a,slot=99999999999999999999",
        "rpmb:/a,slot=1,slot=2",
        "tpm2",
        host_text("file:%04096d", 0),
    };
    for (size_t i = 0; i < SB_COUNT_OF(specs); i++)
        assert_int_equal(sb_counter_check_spec(specs[i], &error), SB_USAGE);
}

static void a_kind_is_known_in_any_letter_case(void **state)
{
    (void)state;
    assert_true(sb_counter_is_none("None") && !sb_counter_is_none(NULL));
    assert_true(sb_counter_is_hardware("TPM") && sb_counter_is_hardware("Rpmb:/a"));
    assert_false(sb_counter_is_hardware("file:tpm") || sb_counter_is_hardware("tpm2"));
    assert_true(sb_counter_takes_key("RPMB:/a") && !sb_counter_takes_key("tpm:"));
    assert_true(sb_counter_names_slot("RPMB:/a,slot=1"));
    assert_false(sb_counter_names_slot("rpmb:/a") || sb_counter_names_slot("file:a,slot=1"));
    assert_true(sb_counter_same_kind("TPM", "tpm:mssim") && sb_counter_same_kind(NULL, "file:a"));
    assert_false(sb_counter_same_kind("rpmb:/a", NULL));
    assert_string_equal(sb_counter_file_path("FILE:A:b"), "A:b");
    assert_null(sb_counter_file_path("rpmb:/a"));
}

static void a_mistyped_device_is_sent_nothing(void **state)
{
    (void)state;
    assert_int_equal(host_run("echo precious >file"), 0);
    spec = host_text("rpmb:%s/file", host_directory());
    assert_fails(try_request(request_for(FIRST, SB_COUNTER_CREATE)), SB_UNREACHABLE, &error,
                 "is not an RPMB");
    spec = host_text("tpm:device:%s/file", host_directory());
    assert_int_equal(try_request(request_for(FIRST, SB_COUNTER_CREATE)), SB_UNREACHABLE);
    assert_int_equal(host_run("echo precious | cmp -s - file"), 0);
}

static void none_takes_every_bump_and_holds_nothing(void **state)
{
    (void)state;
    spec = "none";
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_CREATE);
    assert_true(counter->absent);
    assert_string_equal(counter->address, "none");
    must_bump(counter, FIRST, 3, 4);
    expect_version(counter, FIRST, 0);
    sb_counter_close(counter);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        host_test(good_specs_pass),
        host_test(bad_specs_are_usage_errors),
        host_test(a_kind_is_known_in_any_letter_case),
        host_test(a_mistyped_device_is_sent_nothing),
        host_test(none_takes_every_bump_and_holds_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

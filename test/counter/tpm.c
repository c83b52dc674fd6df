/* The TPM counter against swtpm. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <sodium.h>
#include <termios.h>
#include <tss2/tss2_esys.h>

#include "counter/contract.h"

#define SWTPM "--tpm2 --tpmstate dir=. --pid file=pid --flags not-need-init,startup-clear "
#define FIRST_INDEX "0x1800000"
#define SECOND_INDEX "0x1800001"

#define TEAR TSS2_RC_SUCCESS /* as a refusal: the power fails during the write */

static pid_t swtpm;
static TSS2_RC refusal;
static unsigned good_writes, refused_writes, pauses, paused_ms;
static bool loaded_with_signals_blocked;
static bool names_are_private; /* as in a network namespace of one's own */

TSS2_RC __real_Esys_NV_Write(ESYS_CONTEXT *esys, ESYS_TR owner, ESYS_TR index, ESYS_TR first,
                             ESYS_TR second, ESYS_TR third, const TPM2B_MAX_NV_BUFFER *data,
                             UINT16 offset);
TSS2_RC __wrap_Esys_NV_Write(ESYS_CONTEXT *esys, ESYS_TR owner, ESYS_TR index, ESYS_TR first,
                             ESYS_TR second, ESYS_TR third, const TPM2B_MAX_NV_BUFFER *data,
                             UINT16 offset)
{
    TPM2B_MAX_NV_BUFFER written = *data;
    if (good_writes > 0) {
        good_writes--;
    } else if (refused_writes > 0) {
        refused_writes--;
        if (refusal != TEAR)
            return refusal;
        memset(written.buffer + 100, 0xff, 20);
        __real_Esys_NV_Write(esys, owner, index, first, second, third, &written, offset);
        return TSS2_TCTI_RC_IO_ERROR;
    }
    return __real_Esys_NV_Write(esys, owner, index, first, second, third, &written, offset);
}

void __real_sb_sleep_ms(unsigned milliseconds);
void __wrap_sb_sleep_ms(unsigned milliseconds)
{
    pauses++;
    paused_ms += milliseconds;
    __real_sb_sleep_ms(1);
}

int __real_sb_lock_name(const char *name);
int __wrap_sb_lock_name(const char *name)
{
    return names_are_private ? open("/", O_RDONLY | O_CLOEXEC) : __real_sb_lock_name(name);
}

static bool blocks_sigterm(void)
{
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    return sigismember(&blocked, SIGTERM);
}

/* The machine's own broker is never asked. */
TSS2_RC __real_Tss2_TctiLdr_Initialize(const char *name, TSS2_TCTI_CONTEXT **tcti);
TSS2_RC __wrap_Tss2_TctiLdr_Initialize(const char *name, TSS2_TCTI_CONTEXT **tcti)
{
    loaded_with_signals_blocked = blocks_sigterm();
    return strstr(name, "tabrmd") == name ? TSS2_TCTI_RC_NO_CONNECTION
                                          : __real_Tss2_TctiLdr_Initialize(name, tcti);
}

static int tool(const char *command)
{
    return host_run(
        host_text("export TPM2TOOLS_TCTI=swtpm:path=tpm; (%s) >>tools.log 2>&1", command));
}

static void start_swtpm(void)
{
    swtpm = host_serve("swtpm socket " SWTPM "--server type=unixio,path=tpm "
                       "--ctrl type=unixio,path=tpm.ctrl --log file=bus,level=2");
}

static int set_up(void **state)
{
    int rc = host_enter(state);
    start_swtpm();
    spec = host_text("tpm:swtpm:path=%s/tpm", host_directory());
    good_writes = refused_writes = 0;
    refusal = TPM2_RC_NV_RATE;
    names_are_private = false;
    return rc;
}

static enum sb_status try_open(enum sb_counter_mode mode)
{
    return try_request(request_for(FIRST, mode));
}

static void only_the_secret_writes_the_index(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    assert_int_equal(tool("tpm2_nvreadpublic " FIRST_INDEX
                          " | grep -x ' *friendly: authwrite|ownerread|authread|no_da|written'"),
                     0);
    assert_int_not_equal(tool("echo x | tpm2_nvwrite -C o -i - " FIRST_INDEX), 0);
    assert_int_not_equal(tool("echo x | tpm2_nvwrite -i - " FIRST_INDEX), 0);

    struct sb_counter *counter;
    struct sb_counter_request request = request_for(FIRST, SB_COUNTER_WRITE);
    request.secret = device_key;
    assert_succeeds(sb_counter_open(&counter, &request, &error), &error);
    assert_int_equal(counter->default_bump, 3600);
    assert_fails(try_read(counter), SB_UNREACHABLE, &error, "secret");
    sb_counter_close(counter);
    request.secret = NULL;
    assert_int_equal(try_request(request), SB_UNREACHABLE);
}

/* A twin's authValue in hexadecimal, worked out as docs/counters.md says. */
static const char *auth_of(unsigned twin)
{
    assert_int_equal(tool("tpm2_nvreadpublic " FIRST_INDEX " | sed -n 's/.*policy: //p' >label"),
                     0);
    char text[65] = "";
    SB_AUTO_CLOSE int fd = open("label", O_RDONLY | O_CLOEXEC);
    assert_int_equal(read(fd, text, 64), 64);

    uint8_t identity[36] = {[32] = 0x01, 0x80, 0x00, (uint8_t)twin};
    uint8_t auth[32];
    assert_int_equal(sodium_hex2bin(identity, 32, text, 64, NULL, NULL, NULL), 0);
    crypto_generichash(auth, sizeof(auth), identity, sizeof(identity),
                       request_for(FIRST, SB_COUNTER_READ).secret, SB_COUNTER_KEY_BYTES);
    return host_text("%s", sodium_bin2hex(text, sizeof(text), auth, sizeof(auth)));
}

static void the_secret_never_crosses_the_bus_in_clear(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
#define ON_THE_BUS(text)                                                                           \
    "tr -d ' \\n' <bus | grep -qi $(printf '" text "' | od -An -tx1 | tr -d ' ')"
    assert_int_equal(host_run(ON_THE_BUS(SB_COUNTER_MAGIC)), 0);
    assert_int_equal(host_run(ON_THE_BUS("the first volume")), 1);

    /* Nor does what is derived from it, which would do as well. */
    for (unsigned twin = 0; twin < 2; twin++) {
        const char *auth = auth_of(twin);
        assert_int_equal(host_run(host_text("tr -d ' \\n' <bus | grep -qi %s", auth)), 1);
        assert_int_equal(tool(host_text("tpm2_nvread -s 8 -P hex:%s 0x180000%u", auth, twin)), 0);
    }
}

static void dictionary_lockout_does_not_reach_it(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    assert_int_equal(tool("tpm2_dictionarylockout -s -n 1 -t 9999 -l 9999 && "
                          "tpm2_nvdefine -s 8 -p right -a 'authread|authwrite' 1 && "
                          "! tpm2_nvread -P wrong 1 && ! tpm2_nvread -P wrong 1 && "
                          "tpm2_getcap properties-variable | grep 'inLockout: *1'"),
                     0);
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    must_bump(counter, FIRST, 1, 2);
    sb_counter_close(counter);
}

static void a_cleared_tpm_is_unreachable(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    assert_int_equal(tool("tpm2_clear"), 0);
    assert_fails(try_bump(counter, FIRST, 1, 2), SB_UNREACHABLE, &error, "cleared");
    sb_counter_close(counter);
    assert_fails(try_open(SB_COUNTER_WRITE), SB_UNREACHABLE, &error, "cleared");
    make_counter(FIRST, 3);
}

static void a_disabled_tpm_is_unreachable(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    assert_int_equal(tool("tpm2_hierarchycontrol -C p shEnable clear"), 0);
    assert_fails(try_open(SB_COUNTER_WRITE), SB_UNREACHABLE, &error, "disabled");
}

static void an_owner_password_stops_only_new_indices(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    assert_int_equal(tool("tpm2_changeauth -c o password"), 0);
    assert_fails(try_request(request_for(SECOND, SB_COUNTER_CREATE)), SB_UNREACHABLE, &error,
                 "owner password");
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    must_bump(counter, FIRST, 1, 2);
    sb_counter_close(counter);
}

static void another_programs_index_is_passed_over(void **state)
{
    (void)state;
    assert_int_equal(tool("tpm2_nvdefine -s 4 " FIRST_INDEX " && "
                          "printf mine | tpm2_nvwrite -i - " FIRST_INDEX),
                     0);
    make_counter(FIRST, 1);
    assert_int_equal(tool("test $(tpm2_nvread -s 4 " FIRST_INDEX ") = mine"), 0);
}

static void a_bump_survives_a_power_cut_of_the_tpm(void **state)
{
    (void)state;
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_CREATE);
    must_bump(counter, FIRST, 0, 1);
    host_kill(swtpm);
    assert_fails(try_read(counter), SB_UNREACHABLE, &error, "no TPM answers");
    assert_fails(try_open(SB_COUNTER_PEEK), SB_UNREACHABLE, &error, "no TPM answers");

    start_swtpm();
    must_bump(counter, FIRST, 1, 2);
    sb_counter_close(counter);
}

static void the_rate_limit_is_waited_out(void **state)
{
    (void)state;
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_CREATE);
    pauses = paused_ms = 0;
    refused_writes = 5;
    must_bump(counter, FIRST, 0, 1);
    assert_int_equal(pauses, 5);
    assert_int_equal(paused_ms, 20 + 40 + 80 + 160 + 320);

    refused_writes = UINT_MAX;
    assert_fails(try_bump(counter, FIRST, 1, 2), SB_UNREACHABLE, &error, sb_term(BUMP));
    assert_int_equal(tool("test -z \"$(tpm2_getcap handles-loaded-session; "
                          "tpm2_getcap handles-transient)\""),
                     0);
    sb_counter_close(counter);
}

static void a_lack_of_room_for_objects_is_waited_out(void **state)
{
    (void)state;
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_CREATE);
    refusal = TPM2_RC_OBJECT_MEMORY;
    refused_writes = 6;
    must_bump(counter, FIRST, 0, 1);
    sb_counter_close(counter);
}

static void expect_stored(enum sb_counter_mode mode, unsigned version)
{
    struct sb_counter *counter = must_open(FIRST, mode);
    expect_version(counter, FIRST, version);
    sb_counter_close(counter);
}

static void expect_indices(unsigned count)
{
    assert_int_equal(tool(host_text("test $(tpm2_getcap handles-nv-index | wc -l) = %u", count)),
                     0);
}

/* Takes away each twin in turn; the other must hold the version, and bring it back. */
static void expect_both_hold(unsigned version)
{
    for (unsigned twin = 0; twin < 2; twin++) {
        assert_int_equal(tool(host_text("tpm2_nvundefine 0x180000%u", twin)), 0);
        expect_stored(SB_COUNTER_READ, version);
        expect_indices(1);
        expect_stored(SB_COUNTER_WRITE, version);
        expect_indices(2);
    }
}

static void either_twin_is_enough(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    expect_both_hold(1);
    expect_both_hold(1);
}

static void a_cut_in_either_write_loses_nothing(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    refusal = TEAR;
    for (unsigned twin = 0; twin < 2; twin++) {
        struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
        struct sb_counter_value values[] = {value_of(FIRST, 1), value_of(FIRST, 2)};
        good_writes = twin;
        refused_writes = 1;
        assert_int_equal(counter->ops->write(counter, values, values + 1, &error), SB_UNREACHABLE);
        sb_counter_close(counter);
        expect_stored(SB_COUNTER_READ, 1 + twin);
        expect_stored(SB_COUNTER_WRITE, 1 + twin);
        expect_both_hold(1 + twin);
    }
}

static void a_bump_is_confirmed_only_by_both_twins(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    refusal = TPM2_RC_FAILURE;
    good_writes = 1;
    refused_writes = UINT_MAX;
    assert_int_equal(try_bump(counter, FIRST, 1, 2), SB_UNREACHABLE);
    refused_writes = 0;
    must_bump(counter, FIRST, 1, 2);
    sb_counter_close(counter);
    expect_both_hold(2);
}

static void a_lost_twin_that_cannot_come_back_stops_bumps(void **state)
{
    (void)state;
    make_counter(FIRST, 1);
    assert_int_equal(tool("tpm2_nvundefine " SECOND_INDEX " && tpm2_nvdefine -s 4 " SECOND_INDEX),
                     0);
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    assert_fails(try_bump(counter, FIRST, 1, 2), SB_UNREACHABLE, &error, "another program");
    sb_counter_close(counter);
    expect_stored(SB_COUNTER_READ, 1);
    assert_int_equal(tool("tpm2_getcap properties-variable | grep 'LOCKOUT_COUNTER: 0x0$'"), 0);

    expect_stored(SB_COUNTER_CREATE, 1);
    expect_stored(SB_COUNTER_WRITE, 1);
    expect_indices(3);
}

/* Defines the older form, as docs/counters.md gives it. */
static void define_lone_index(const char *secret)
{
    assert_int_equal(
        tool(host_text("(printf '\\253'; head -c 14 /dev/zero; printf '\\001%%16d' 7) >label && "
                       "tpm2_nvdefine -s 128 -a 'authread|authwrite|no_da' -L label -p '%s' %s",
                       secret, FIRST_INDEX)),
        0);
}

static void a_lone_index_is_read_and_bumped(void **state)
{
    (void)state;
    define_lone_index("the first volume'\\''s secret");
    make_counter(FIRST, 1);
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    must_bump(counter, FIRST, 1, 2);
    sb_counter_close(counter);
    expect_stored(SB_COUNTER_READ, 2);
    expect_indices(1);

    struct sb_counter_request keyless = request_for(FIRST, SB_COUNTER_FREE);
    keyless.secret = NULL;
    assert_succeeds(sb_counter_open(&counter, &keyless, &error), &error);
    assert_true(counter->unreadable);
    assert_succeeds(counter->ops->release(counter, &error), &error);
    sb_counter_close(counter);
    expect_indices(0);
}

static void a_redefined_index_is_replaced_only_by_a_new_binding(void **state)
{
    (void)state;
    define_lone_index("another secret");
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_WRITE);
    assert_fails(try_read(counter), SB_UNREACHABLE, &error, "secret");
    sb_counter_close(counter);
    make_counter(FIRST, 1);
    expect_both_hold(1);
}

/* A pseudo-terminal stands in for /dev/tpmrm0. */
static void a_device_node_locks_across_namespaces(void **state)
{
    (void)state;
    host_kill(swtpm);
    SB_AUTO_CLOSE int master = posix_openpt(O_RDWR | O_NOCTTY);
    assert_true(master >= 0 && unlockpt(master) == 0);
    SB_AUTO_CLOSE int node = open(ptsname(master), O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios raw;
    assert_int_equal(tcgetattr(node, &raw), 0);
    cfmakeraw(&raw);
    assert_int_equal(tcsetattr(node, TCSANOW, &raw), 0);
    host_serve(host_text("swtpm chardev " SWTPM "--fd %d", master));
    spec = host_text("tpm:device:%s", ptsname(master));

    names_are_private = true;
    struct sb_counter *counter = must_open(FIRST, SB_COUNTER_CREATE);
    assert_int_equal(try_open(SB_COUNTER_WRITE), SB_BUSY);
    make_counter(SECOND, 1);
    must_bump(counter, FIRST, 0, 1);
    sb_counter_close(counter);
    assert_int_equal(try_open(SB_COUNTER_WRITE), SB_OK);
}

static void the_brokers_threads_take_no_signals(void **state)
{
    (void)state;
    spec = "tpm:tabrmd:bus_type=session";
    assert_int_equal(try_open(SB_COUNTER_PEEK), SB_UNREACHABLE);
    assert_true(loaded_with_signals_blocked);
    assert_false(blocks_sigterm());
}

static void a_spec_cannot_name_code_to_run(void **state)
{
    (void)state;
    const char *const specs[] = {"tpm:cmd:true", "tpm:./library.so", "tpm:pcap:cmd", "tpm::device"};
    for (size_t i = 0; i < SB_COUNT_OF(specs); i++)
        assert_int_equal(sb_counter_check_spec(specs[i], &error), SB_USAGE);
}

int main(void)
{
#define TEST(test) cmocka_unit_test_setup_teardown(test, set_up, host_leave)
    const struct CMUnitTest tests[] = {
        TEST(only_the_secret_writes_the_index),
        TEST(the_secret_never_crosses_the_bus_in_clear),
        TEST(dictionary_lockout_does_not_reach_it),
        TEST(a_cleared_tpm_is_unreachable),
        TEST(a_disabled_tpm_is_unreachable),
        TEST(an_owner_password_stops_only_new_indices),
        TEST(another_programs_index_is_passed_over),
        TEST(a_bump_survives_a_power_cut_of_the_tpm),
        TEST(the_rate_limit_is_waited_out),
        TEST(a_lack_of_room_for_objects_is_waited_out),
        TEST(either_twin_is_enough),
        TEST(a_cut_in_either_write_loses_nothing),
        TEST(a_bump_is_confirmed_only_by_both_twins),
        TEST(a_lost_twin_that_cannot_come_back_stops_bumps),
        TEST(a_lone_index_is_read_and_bumped),
        TEST(a_redefined_index_is_replaced_only_by_a_new_binding),
        TEST(a_device_node_locks_across_namespaces),
        cmocka_unit_test(the_brokers_threads_take_no_signals),
        cmocka_unit_test(a_spec_cannot_name_code_to_run),
    };
    return run_counter_contract(set_up) + cmocka_run_group_tests(tests, NULL, NULL);
}

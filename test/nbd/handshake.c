/* Negotiation, with libnbd and with clients that get it wrong. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>

#include "frontend/device.h"
#include "frontend/nbd/protocol.h"
#include "nbd/harness.h"

static void advertises_every_feature(void **state)
{
    struct nbd_handle *nbd = client_connect(*state, "disk", true);
    assert_string_equal(nbd_get_protocol(nbd), "newstyle-fixed");
    assert_int_equal(nbd_get_size(nbd), DISK_BYTES);
    assert_int_equal(nbd_is_read_only(nbd), 0);
    int (*const features[])(struct nbd_handle *) = {
        nbd_can_flush, nbd_can_fua,        nbd_can_trim,     nbd_can_zero,
        nbd_can_df,    nbd_can_multi_conn, nbd_can_fast_zero};
    for (size_t i = 0; i < SB_COUNT_OF(features); i++)
        assert_int_equal(features[i](nbd), 1);
    assert_int_equal(nbd_can_meta_context(nbd, "base:allocation"), 1);
    assert_int_equal(nbd_get_block_size(nbd, LIBNBD_SIZE_MINIMUM), 1);
    assert_int_equal(nbd_get_block_size(nbd, LIBNBD_SIZE_PREFERRED), 4096);
    assert_int_equal(nbd_get_block_size(nbd, LIBNBD_SIZE_MAXIMUM), 32 * SB_MIB);
    nbd_close(nbd);

    nbd = client_connect(*state, "other", false);
    assert_int_equal(nbd_is_read_only(nbd), 1);
    assert_int_equal(nbd_can_trim(nbd), 0);
    assert_int_equal(nbd_can_df(nbd), 0);
    nbd_close(nbd);
}

static int append_name(void *names, const char *name, const char *description)
{
    (void)description;
    size_t length = strlen(names);
    snprintf((char *)names + length, 64 - length, "%s,", name);
    return 0;
}

static void lists_and_describes_exports(void **state)
{
    struct harness *harness = *state;
    struct nbd_handle *nbd = client_new();
    char names[64] = "";
    nbd_set_opt_mode(nbd, true);
    nbd_set_full_info(nbd, true);
    assert_int_equal(nbd_connect_unix(nbd, harness->socket_path), 0);
    assert_int_equal(nbd_opt_list(nbd, (nbd_list_callback){append_name, names, NULL}), 2);
    assert_string_equal(names, "disk,other,");

    assert_int_equal(nbd_opt_info(nbd), 0);
    SB_AUTO_FREE char *canonical = nbd_get_canonical_export_name(nbd);
    assert_string_equal(canonical, "disk");

    nbd_set_export_name(nbd, "dis");
    assert_int_equal(nbd_opt_go(nbd), -1);
    assert_int_equal(nbd_get_errno(), ENOENT);
    nbd_set_export_name(nbd, "other");
    assert_int_equal(nbd_opt_go(nbd), 0);
    assert_int_equal(nbd_get_size(nbd), OTHER_BYTES);
    nbd_close(nbd);
}

static void the_empty_name_can_change(void **state)
{
    struct harness *harness = *state;
    struct nbd_handle *before = client_connect(harness, "", true);
    sb_server_set_default(harness->server, 1);
    struct nbd_handle *after = client_connect(harness, "", true);
    assert_int_equal(nbd_get_size(after), OTHER_BYTES);
    assert_int_equal(nbd_pwrite(before, "x", 1, DISK_BYTES - 1, 0), 0);
    nbd_close(before);
    nbd_close(after);
}

static void serves_an_old_client_on_a_connected_socket(void **state)
{
    struct harness *harness = *state;
    struct sb_error error;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_int_equal(sb_server_serve(harness->server, ends[0], &error), SB_OK);

    struct nbd_handle *nbd = client_new();
    char bytes[100];
    nbd_set_handshake_flags(nbd, 0); /* so EXPORT_NAME, and its padding */
    assert_int_equal(nbd_connect_socket(nbd, ends[1]), 0);
    assert_int_equal(nbd_pread(nbd, bytes, sizeof(bytes), 7, 0), 0);
    assert_memory_equal(bytes, harness->disk.bytes + 7, sizeof(bytes));

    assert_int_equal(harness_info(harness).clients, 1);
    nbd_close(nbd);
    EVENTUALLY(harness_info(harness).clients == 0);
}

#define BYTES(literal) literal, sizeof(literal) - 1

static void bad_options_get_errors(void **state)
{
    static const char long_option[100000];
    static const struct {
        uint32_t option;
        const char *data;
        uint32_t length;
        uint32_t reply;
    } cases[] = {
        {5, BYTES(""), 0x80000001}, /* STARTTLS */
        {UINT32_MAX, BYTES("data"), 0x80000001},
        {999, long_option, sizeof(long_option), 0x80000001},
        {NBD_OPT_GO, long_option, sizeof(long_option), 0x80000009},
        {NBD_OPT_LIST, BYTES("x"), 0x80000003},
        {NBD_OPT_STRUCTURED_REPLY, BYTES("x"), 0x80000003},
        {NBD_OPT_GO, BYTES(""), 0x80000003},
        {NBD_OPT_GO, BYTES("\xff\xff\xff\xff\0\0"), 0x80000003},
        {NBD_OPT_GO, BYTES("\0\0\0\0\0\1"), 0x80000003},
        {NBD_OPT_GO, BYTES("\0\0\0\0\0\0x"), 0x80000003},
        {NBD_OPT_INFO, BYTES("\0\0\0\5disk\0\0\0"), 0x80000006},
        {NBD_OPT_SET_META_CONTEXT, BYTES("\0\0\0\0\0\0\0\0"), 0x80000003}, /* too early */
        {NBD_OPT_LIST_META_CONTEXT, BYTES("\0\0\0\0\xff\xff\xff\xff"), 0x80000003},
        {NBD_OPT_LIST_META_CONTEXT, BYTES("\0\0\0\1x\0\0\0\0"), 0x80000006},
    };
    int fd = raw_haggle(*state);
    for (size_t i = 0; i < SB_COUNT_OF(cases); i++) {
        raw_option(fd, cases[i].option, cases[i].data, cases[i].length);
        assert_int_equal(raw_option_reply(fd, cases[i].option), cases[i].reply);
    }
    raw_option(fd, NBD_OPT_ABORT, BYTES(""));
    assert_int_equal(raw_option_reply(fd, NBD_OPT_ABORT), NBD_REP_ACK);
    assert_int_equal(raw_expect_end(fd), 0);
}

static unsigned count_contexts(int fd, uint32_t option, const char *data, uint32_t length)
{
    unsigned count = 0;
    uint32_t type = 0;
    raw_option(fd, option, data, length);
    while ((type = raw_option_reply(fd, option)) == NBD_REP_META_CONTEXT)
        count++;
    assert_int_equal(type, NBD_REP_ACK);
    return count;
}

static void wildcards_list_contexts_but_select_none(void **state)
{
    const uint32_t list = NBD_OPT_LIST_META_CONTEXT;
    const uint32_t set = NBD_OPT_SET_META_CONTEXT;
    SB_AUTO_CLOSE int fd = raw_haggle(*state);
    assert_int_equal(count_contexts(fd, NBD_OPT_STRUCTURED_REPLY, BYTES("")), 0);
    assert_int_equal(count_contexts(fd, list, BYTES("\0\0\0\0\0\0\0\0")), 1);
    assert_int_equal(count_contexts(fd, list, BYTES("\0\0\0\0\0\0\0\1\0\0\0\5base:")), 1);
    assert_int_equal(count_contexts(fd, list, BYTES("\0\0\0\0\0\0\0\1\0\0\0\5qemu:")), 0);
    assert_int_equal(count_contexts(fd, set, BYTES("\0\0\0\0\0\0\0\0")), 0);
    assert_int_equal(count_contexts(fd, set, BYTES("\0\0\0\0\0\0\0\1\0\0\0\5base:")), 0);
    assert_int_equal(count_contexts(fd, set, BYTES("\0\0\0\0\0\0\0\1\0\0\0\17base:allocation")), 1);
}

static void what_cannot_be_answered_ends_only_its_connection(void **state)
{
    SB_AUTO_CLOSE int bystander = raw_open(*state);
    int fd = raw_connect(*state);
    raw_send(fd, BYTES("\0\0\0\7")); /* an unknown flag */
    assert_int_equal(raw_expect_end(fd), 18);

    fd = raw_haggle(*state);
    raw_send(fd, BYTES("GET / HTTP/1.1\r\n"));
    assert_int_equal(raw_expect_end(fd), 0);

    fd = raw_haggle(*state);
    raw_option(fd, NBD_OPT_EXPORT_NAME, BYTES("missing"));
    assert_int_equal(raw_expect_end(fd), 0);

    fd = raw_haggle(*state);
    raw_option(fd, NBD_OPT_GO, NULL, UINT32_MAX);
    assert_int_equal(raw_expect_end(fd), 0);
    raw_expect_service(*state, bystander);
}

static void bad_set_up_is_refused(void **state)
{
    struct harness *harness = *state;
    struct sb_error error;
    struct sb_server *server = NULL;
    char name[SB_MAX_EXPORT_NAME + 2] = "";
    memset(name, 'n', sizeof(name) - 1);
    assert_int_equal(sb_server_start(&server, &(struct sb_export){.name = name}, 1, &error),
                     SB_USAGE);
    assert_int_equal(sb_server_start(&server, NULL, 0, &error), SB_USAGE);

    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(sb_server_listen(harness->server, fd, &error), SB_USAGE);
    assert_int_equal(fcntl(fd, F_GETFD), -1);

    assert_int_equal(sb_device_choose(&(struct sb_device_choice){0}, harness->socket_path, &error),
                     SB_USAGE);
    assert_non_null(strstr(error.message, "is not an NBD device"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(advertises_every_feature),
        HARNESS_TEST(lists_and_describes_exports),
        HARNESS_TEST(the_empty_name_can_change),
        HARNESS_TEST(serves_an_old_client_on_a_connected_socket),
        HARNESS_TEST(bad_options_get_errors),
        HARNESS_TEST(wildcards_list_contexts_but_select_none),
        HARNESS_TEST(what_cannot_be_answered_ends_only_its_connection),
        HARNESS_TEST(bad_set_up_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

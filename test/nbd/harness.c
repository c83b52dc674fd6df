#include "nbd/harness.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/bytes.h"
#include "support/random.h"

/* The numbers of the protocol are spelled out, so that a slip in the server's is not repeated. */

static struct sockaddr_un address_of(const struct harness *harness)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof(address.sun_path), "%s", harness->socket_path);
    return address;
}

static int start(void **state, bool flush_every_write)
{
    struct harness *harness = *state = calloc(1, sizeof(*harness));
    struct sb_export exports[] = {
        ram_open(&harness->disk, "disk", DISK_BYTES),
        ram_open(&harness->other, "other", OTHER_BYTES),
    };
    exports[0].flush_every_write = flush_every_write;
    exports[1].read_only = true;
    fill(harness->disk.bytes, SB_MIB, 1);

    strcpy(harness->directory, "/tmp/sb-nbd-XXXXXX");
    assert_non_null(mkdtemp(harness->directory));
    snprintf(harness->socket_path, sizeof(harness->socket_path), "%s/socket", harness->directory);
    struct sockaddr_un address = address_of(harness);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    assert_int_equal(listen(fd, 256), 0);

    struct sb_error error;
    assert_int_equal(sb_server_start(&harness->server, exports, 2, &error), SB_OK);
    assert_int_equal(sb_server_listen(harness->server, fd, &error), SB_OK);
    return 0;
}

int harness_setup(void **state)
{
    return start(state, false);
}

int harness_setup_flushing_every_write(void **state)
{
    return start(state, true);
}

int harness_teardown(void **state)
{
    struct harness *harness = *state;
    RAM_SET(&harness->disk, stalled, false); /* in case the test failed half way */
    RAM_SET(&harness->disk, holds_flushes, false);
    ram_commit(&harness->disk);
    sb_server_stop(harness->server);
    ram_close(&harness->disk);
    ram_close(&harness->other);
    unlink(harness->socket_path);
    rmdir(harness->directory);
    free(harness);
    return 0;
}

struct sb_server_info harness_info(struct harness *harness)
{
    struct sb_server_info info;
    sb_server_describe(harness->server, &info);
    return info;
}

void fill(void *bytes, size_t length, uint64_t seed)
{
    enum {
        PERIOD = 4099 /* a prime, so that no misplaced block or piece matches */
    };
    uint8_t *out = bytes;
    for (size_t i = 0; i < length && i < PERIOD; i++)
        out[i] = (uint8_t)random_next(&seed);
    for (size_t done = PERIOD; done < length; done *= 2)
        memcpy(out + done, out, SB_MIN(done, length - done));
}

struct nbd_handle *client_new(void)
{
    struct nbd_handle *nbd = nbd_create();
    assert_non_null(nbd);
    assert_int_equal(nbd_set_strict_mode(nbd, 0), 0);
    assert_int_equal(nbd_add_meta_context(nbd, "base:allocation"), 0);
    return nbd;
}

struct nbd_handle *client_connect(struct harness *harness, const char *export, bool structured)
{
    struct nbd_handle *nbd = client_new();
    nbd_set_export_name(nbd, export);
    nbd_set_request_structured_replies(nbd, structured);
    assert_int_equal(nbd_connect_unix(nbd, harness->socket_path), 0);
    assert_int_equal(nbd_get_structured_replies_negotiated(nbd), structured);
    return nbd;
}

int raw_connect(struct harness *harness)
{
    struct sockaddr_un address = address_of(harness);
    struct timeval patience = {.tv_sec = PATIENCE_MS / 1000};
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    assert_int_equal(connect(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    return fd;
}

int raw_haggle(struct harness *harness)
{
    int fd = raw_connect(harness);
    uint8_t greeting[18];
    raw_receive(fd, greeting, sizeof(greeting));
    assert_memory_equal(greeting, "NBDMAGICIHAVEOPT\0\3", sizeof(greeting));
    raw_send(fd, "\0\0\0\3", 4);
    return fd;
}

int raw_open(struct harness *harness)
{
    int fd = raw_haggle(harness);
    uint8_t answer[10];
    raw_option(fd, 1, "disk", 4);
    raw_receive(fd, answer, sizeof(answer));
    assert_int_equal(sb_get_be64(answer), DISK_BYTES);
    return fd;
}

void raw_send(int fd, const void *bytes, size_t length)
{
    if (length > 0)
        assert_int_equal(send(fd, bytes, length, MSG_NOSIGNAL), length);
}

void raw_receive(int fd, void *bytes, size_t length)
{
    if (length > 0)
        assert_int_equal(recv(fd, bytes, length, MSG_WAITALL), length);
}

bool raw_is_readable(int fd)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

size_t raw_expect_end(int fd)
{
    uint8_t bytes[1 << 16];
    size_t total = 0;
    ssize_t got = 0;
    while ((got = recv(fd, bytes, sizeof(bytes), 0)) > 0)
        total += (size_t)got;
    assert_true(got == 0 || errno == ECONNRESET);
    close(fd);
    return total;
}

void raw_option(int fd, uint32_t option, const void *data, uint32_t length)
{
    uint8_t head[16] = "IHAVEOPT";
    sb_put_be32(head + 8, option);
    sb_put_be32(head + 12, length);
    raw_send(fd, head, sizeof(head));
    if (data)
        raw_send(fd, data, length);
}

uint32_t raw_option_reply(int fd, uint32_t option)
{
    uint8_t head[20];
    uint8_t payload[512];
    raw_receive(fd, head, sizeof(head));
    assert_int_equal(sb_get_be64(head), 0x3e889045565a9);
    assert_int_equal(sb_get_be32(head + 8), option);
    assert_in_range(sb_get_be32(head + 16), 0, sizeof(payload));
    raw_receive(fd, payload, sb_get_be32(head + 16));
    return sb_get_be32(head + 12);
}

void raw_encode(uint8_t *bytes, uint16_t type, uint16_t flags, uint64_t cookie, uint64_t offset,
                uint32_t length)
{
    sb_put_be32(bytes, 0x25609513);
    sb_put_be16(bytes + 4, flags);
    sb_put_be16(bytes + 6, type);
    sb_put_be64(bytes + 8, cookie);
    sb_put_be64(bytes + 16, offset);
    sb_put_be32(bytes + 24, length);
}

void raw_request(int fd, uint16_t type, uint16_t flags, uint64_t cookie, uint64_t offset,
                 uint32_t length)
{
    uint8_t bytes[28];
    raw_encode(bytes, type, flags, cookie, offset, length);
    raw_send(fd, bytes, sizeof(bytes));
}

uint32_t raw_reply(int fd, uint64_t *cookie)
{
    uint8_t bytes[16];
    raw_receive(fd, bytes, sizeof(bytes));
    assert_int_equal(sb_get_be32(bytes), 0x67446698);
    if (cookie)
        *cookie = sb_get_be64(bytes + 8);
    return sb_get_be32(bytes + 4);
}

void raw_expect_service(struct harness *harness, int fd)
{
    uint8_t block[4096];
    uint64_t cookie = 0;
    raw_request(fd, 0, 0, 0xc0ffee, 0, sizeof(block));
    assert_int_equal(raw_reply(fd, &cookie), 0);
    assert_int_equal(cookie, 0xc0ffee);
    raw_receive(fd, block, sizeof(block));
    assert_memory_equal(block, harness->disk.bytes, sizeof(block));
}

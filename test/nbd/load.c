/* Many clients, stalled clients, a stalled store, and stopping in the middle of it all. */
#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/log.h"
#include "frontend/nbd/protocol.h"
#include "nbd/harness.h"
#include "support/random.h"

enum {
    CLIENTS = 4,
    DEPTH = 8,
    LANE_BYTES = 512 << 10, /* of the disk, for each request in flight */
};

struct client {
    struct nbd_handle *nbd;
    uint64_t seed;
    uint64_t start;
    uint8_t model[DEPTH][LANE_BYTES];
    uint8_t data[DEPTH][LANE_BYTES];
    bool agreed;
};

/* Each lane gets one request, and reads are compared with a plain array. */
static bool random_round(struct client *client)
{
    struct {
        int64_t cookie;
        size_t at, length;
    } lanes[DEPTH];
    for (unsigned i = 0; i < DEPTH; i++) {
        size_t length =
            1 + random_below(&client->seed, LANE_BYTES >> random_below(&client->seed, 9));
        size_t at = random_below(&client->seed, LANE_BYTES - length + 1);
        uint64_t offset = client->start + i * LANE_BYTES + at;
        uint32_t flags = random_percent(&client->seed, 20) ? LIBNBD_CMD_FLAG_FUA : 0;
        uint8_t *data = client->data[i];
        lanes[i].at = at;
        lanes[i].length = 0;
        if (random_percent(&client->seed, 50)) {
            lanes[i].length = length;
            lanes[i].cookie =
                nbd_aio_pread(client->nbd, data, length, offset, NBD_NULL_COMPLETION, 0);
        } else if (random_percent(&client->seed, 80)) {
            fill(client->model[i] + at, length, random_next(&client->seed));
            lanes[i].cookie = nbd_aio_pwrite(client->nbd, client->model[i] + at, length, offset,
                                             NBD_NULL_COMPLETION, flags);
        } else {
            memset(client->model[i] + at, 0, length);
            lanes[i].cookie = nbd_aio_zero(client->nbd, length, offset, NBD_NULL_COMPLETION, flags);
        }
    }
    while (nbd_aio_in_flight(client->nbd) > 0) {
        if (nbd_poll(client->nbd, PATIENCE_MS) != 1)
            return false;
    }
    for (unsigned i = 0; i < DEPTH; i++) {
        if (nbd_aio_command_completed(client->nbd, lanes[i].cookie) != 1 ||
            memcmp(client->data[i], client->model[i] + lanes[i].at, lanes[i].length) != 0)
            return false;
    }
    return true;
}

static void *run_client(void *argument)
{
    struct client *client = argument;
    client->agreed = true;
    for (unsigned round = 0; round < 60 && client->agreed; round++)
        client->agreed = random_round(client);
    return NULL;
}

static void random_io_from_several_clients_agrees_with_an_array(void **state)
{
    struct harness *harness = *state;
    SB_AUTO_FREE struct client *clients = calloc(CLIENTS, sizeof(*clients));
    pthread_t threads[CLIENTS];
    for (unsigned i = 0; i < CLIENTS; i++) {
        clients[i].nbd = client_connect(harness, "disk", i % 2);
        clients[i].seed = i;
        clients[i].start = SB_MIB + i * sizeof(clients[i].model);
        assert_int_equal(pthread_create(&threads[i], NULL, run_client, &clients[i]), 0);
    }
    for (unsigned i = 0; i < CLIENTS; i++) {
        pthread_join(threads[i], NULL);
        nbd_close(clients[i].nbd);
    }
    for (unsigned i = 0; i < CLIENTS; i++) {
        assert_true(clients[i].agreed);
        assert_int_equal(memcmp(harness->disk.bytes + clients[i].start, clients[i].model,
                                sizeof(clients[i].model)),
                         0);
    }
}

static void send_reads(int fd, unsigned count, uint32_t length)
{
    SB_AUTO_FREE uint8_t *bytes = malloc(count * 28);
    for (unsigned i = 0; i < count; i++)
        raw_encode(bytes + i * 28, NBD_CMD_READ, 0, i, 0, length);
    raw_send(fd, bytes, count * 28);
}

static void expect_reads(struct harness *harness, int fd, unsigned count, uint32_t length)
{
    SB_AUTO_FREE uint8_t *data = malloc(length);
    for (unsigned i = 0; i < count; i++) {
        assert_int_equal(raw_reply(fd, NULL), 0);
        raw_receive(fd, data, length);
        assert_int_equal(memcmp(data, harness->disk.bytes, length), 0);
    }
}

static bool has_hung_up(int fd)
{
    return poll(&(struct pollfd){.fd = fd}, 1, 0) == 1;
}

static int open_as_kernel(struct harness *harness)
{
    struct sb_error error;
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    assert_int_equal(sb_server_serve_kernel(harness->server, ends[0], 0, &harness->kernel, &error),
                     SB_OK);
    return ends[1];
}

static void one_connection_keeps_a_slow_store_busy(void **state)
{
    struct harness *harness = *state;
    SB_AUTO_CLOSE int fd = raw_open(harness);
    RAM_SET(&harness->disk, stalled, true);
    send_reads(fd, 1, 4096);
    EVENTUALLY(ram_count(&harness->disk, &harness->disk.inside) == 1);
    send_reads(fd, 99, 4096); /* while the worker that was listening is stuck */
    EVENTUALLY(ram_count(&harness->disk, &harness->disk.inside) == 32);
    RAM_SET(&harness->disk, stalled, false);
    expect_reads(harness, fd, 100, 4096);
}

static void reads_pass_writes_that_are_held_back(void **state)
{
    enum {
        WRITES = 48
    };
    struct harness *harness = *state;
    struct ram *disk = &harness->disk;
    SB_AUTO_CLOSE int fd = raw_open(harness);
    SB_AUTO_CLOSE int other = raw_open(harness);
    RAM_SET(disk, holds_writes, true);
    for (unsigned i = 0; i < WRITES; i++) {
        raw_request(fd, NBD_CMD_WRITE, 0, i, SB_MIB + i, 1);
        raw_send(fd, "w", 1);
    }
    EVENTUALLY(ram_count(disk, &disk->inside) == SB_MAX_CHANGING);
    raw_expect_service(harness, other);
    raw_expect_service(harness, fd);

    RAM_SET(disk, holds_writes, false);
    for (unsigned i = 0; i < WRITES; i++)
        assert_int_equal(raw_reply(fd, NULL), 0);
    assert_int_equal(ram_count(disk, &disk->writes), WRITES);
}

static void a_request_that_had_to_wait_in_the_inbox_is_not_forgotten(void **state)
{
    enum {
        COUNT = 129, /* one more than may be unanswered */
        UNKNOWN_COMMAND = 99,
    };
    struct harness *harness = *state;
    SB_AUTO_CLOSE int fd = raw_open(harness);
    RAM_SET(&harness->disk, delay_ms, 1); /* on a slow store, replies leave before pieces run */
    int other = raw_open(harness);
    for (unsigned i = 0; i < 8; i++)
        raw_expect_service(harness, other);
    close(other);
    EVENTUALLY(harness_info(harness).clients == 1);
    sb_sleep_ms(20); /* so that one worker takes every turn */

    uint8_t bytes[COUNT * 28];
    for (unsigned i = 0; i < COUNT; i++)
        raw_encode(bytes + i * 28, i == 0 ? NBD_CMD_TRIM : UNKNOWN_COMMAND, 0, i, 2 * SB_MIB, 1);
    raw_send(fd, bytes, sizeof(bytes));
    for (unsigned i = 0; i < COUNT; i++) {
        uint64_t cookie = 0;
        uint32_t error = raw_reply(fd, &cookie);
        assert_int_equal(error, cookie == 0 ? 0 : NBD_EINVAL);
    }
}

static void a_newcomer_is_served_while_every_worker_is_busy(void **state)
{
    struct harness *harness = *state;
    struct ram *disk = &harness->disk;
    enum {
        TRIMS = 2000
    };
    static uint8_t trims[TRIMS * 28];
    int busy[3];
    for (unsigned i = 0; i < TRIMS; i++)
        raw_encode(trims + i * 28, NBD_CMD_TRIM, 0, i, 2 * SB_MIB, 1);
    SB_AUTO_CLOSE int fd = raw_open(harness);
    RAM_SET(disk, delay_ms, 100); /* which makes 19 s of work, all queued at once */
    for (unsigned i = 0; i < SB_COUNT_OF(busy); i++) {
        busy[i] = raw_open(harness);
        raw_send(busy[i], trims, sizeof(trims));
        raw_request(busy[i], NBD_CMD_WRITE, 0, 0, 3 * SB_MIB, 1);
        raw_send(busy[i], "", 1);
        shutdown(busy[i], SHUT_RD);
    }
    EVENTUALLY(ram_count(disk, &disk->inside) == 32);
    raw_expect_service(harness, fd);
    assert_int_equal(ram_count(disk, &disk->writes), 0); /* none of them had finished */
    RAM_SET(disk, delay_ms, 0);
    for (unsigned i = 0; i < SB_COUNT_OF(busy); i++)
        close(busy[i]);
}

/* Clients that ask for `length` again and again and read nothing, once each has a reply waiting. */
static void deafen(struct harness *harness, int *fds, unsigned count, uint32_t length)
{
    for (unsigned i = 0; i < count; i++) {
        fds[i] = raw_open(harness);
        send_reads(fds[i], 40, length);
        EVENTUALLY(raw_is_readable(fds[i]));
    }
}

/* Nobody had to be dropped to serve the others, so nobody waited for that. */
static void close_still_connected(const int *fds, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        assert_false(has_hung_up(fds[i]));
        close(fds[i]);
    }
}

static void expect_every_kind_of_service(struct harness *harness)
{
    SB_AUTO_CLOSE int kernel = open_as_kernel(harness);
    send_reads(kernel, 4, SB_MIB);
    expect_reads(harness, kernel, 4, SB_MIB);

    SB_AUTO_CLOSE int fd = raw_open(harness);
    send_reads(fd, 3, 256 << 10);
    expect_reads(harness, fd, 3, 256 << 10);
    send_reads(fd, 1, 32 * SB_MIB);
    expect_reads(harness, fd, 1, 32 * SB_MIB);

    const size_t length = SB_MIB + 5;
    SB_AUTO_FREE uint8_t *data = malloc(length);
    struct nbd_handle *nbd = client_connect(harness, "disk", true);
    for (uint32_t flags = 0; flags <= LIBNBD_CMD_FLAG_DF; flags += LIBNBD_CMD_FLAG_DF) {
        memset(data, 0, length);
        assert_int_equal(nbd_pread(nbd, data, length, 7, flags), 0);
        assert_int_equal(memcmp(data, harness->disk.bytes + 7, length), 0);
    }
    assert_int_equal(nbd_pwrite(nbd, data, length, 32 * SB_MIB, 0), 0);
    nbd_close(nbd);
}

static void clients_that_read_no_replies_delay_nobody(void **state)
{
    struct harness *harness = *state;
    int deaf[SB_MAX_CONNECTIONS - 2];
    fill(harness->disk.bytes, 32 * SB_MIB, 1);
    deafen(harness, deaf, 2, 32 * SB_MIB);
    deafen(harness, deaf + 2, 2, 16 * SB_MIB);
    deafen(harness, deaf + 4, SB_COUNT_OF(deaf) - 4, 256 << 10);
    expect_every_kind_of_service(harness);

    expect_reads(harness, deaf[0], 1, 32 * SB_MIB); /* they had only paused */
    expect_reads(harness, deaf[20], 40, 256 << 10);
    close_still_connected(deaf, SB_COUNT_OF(deaf));
}

static void clients_stalled_in_mid_payload_delay_nobody(void **state)
{
    struct harness *harness = *state;
    int stalled[SB_MAX_CONNECTIONS - 2];
    fill(harness->disk.bytes, 32 * SB_MIB, 2);
    for (unsigned i = 0; i < SB_COUNT_OF(stalled); i++) {
        stalled[i] = raw_open(harness);
        raw_request(stalled[i], NBD_CMD_WRITE, 0, 1, 0, 32 * SB_MIB);
        raw_send(stalled[i], "x", 1);
    }
    expect_every_kind_of_service(harness);
    close_still_connected(stalled, SB_COUNT_OF(stalled));
}

static void a_read_in_two_passes_sends_no_bad_data(void **state)
{
    struct harness *harness = *state;
    int fd = raw_open(harness);
    RAM_SET(&harness->disk, bad_offset, 31 * SB_MIB);
    RAM_SET(&harness->disk, failure, -EBADMSG);
    send_reads(fd, 1, 32 * SB_MIB);
    assert_int_equal(raw_reply(fd, NULL), NBD_EIO);
    raw_expect_service(harness, fd);

    RAM_SET(&harness->disk, failure, 0);
    send_reads(fd, 2, 32 * SB_MIB);
    assert_int_equal(raw_reply(fd, NULL), 0);
    RAM_SET(&harness->disk, failure, -EBADMSG); /* between the passes */
    assert_int_equal(raw_expect_end(fd), 31 * SB_MIB);
}

static void no_reply_comes_inside_a_read_in_two_passes(void **state)
{
    struct harness *harness = *state;
    struct ram *disk = &harness->disk;
    SB_AUTO_CLOSE int fd = raw_open(harness);
    fill(disk->bytes, 32 * SB_MIB, 3);
    RAM_SET(disk, holds_flushes, true);
    raw_request(fd, NBD_CMD_FLUSH, 0, 1, 0, 0);
    send_reads(fd, 1, 32 * SB_MIB);
    raw_request(fd, UINT16_MAX, 0, 2, 0, 0);
    EVENTUALLY(ram_count(disk, &disk->flushes) == 1);
    assert_int_equal(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 300), 0);
    ram_commit(disk);

    assert_int_equal(raw_reply(fd, NULL), 0);
    expect_reads(harness, fd, 1, 32 * SB_MIB);
    assert_int_equal(raw_reply(fd, NULL), NBD_EINVAL);
}

static void the_kernel_s_farewell_is_told_from_a_break(void **state)
{
    struct harness *harness = *state;
    for (int orderly = 0; orderly < 2; orderly++) {
        int kernel = open_as_kernel(harness);
        assert_int_equal(harness->kernel, SB_KERNEL_SERVED);
        send_reads(kernel, 20, SB_MIB);
        if (orderly)
            raw_request(kernel, NBD_CMD_DISC, 0, 0, 0, 0);
        close(kernel);
        EVENTUALLY(harness->kernel != SB_KERNEL_SERVED);
        assert_int_equal(harness->kernel, orderly ? SB_KERNEL_LEFT : SB_KERNEL_DROPPED);
    }
}

static void the_largest_reads_are_answered_in_any_order(void **state)
{
    struct harness *harness = *state;
    struct pollfd fds[3];
    for (unsigned i = 0; i < SB_COUNT_OF(fds); i++) {
        fds[i] = (struct pollfd){.fd = raw_open(harness), .events = POLLIN};
        send_reads(fds[i].fd, 1, 32 * SB_MIB);
    }
    for (unsigned answered = 0; answered < SB_COUNT_OF(fds); answered++) {
        assert_true(poll(fds, SB_COUNT_OF(fds), PATIENCE_MS) > 0);
        struct pollfd *ready = fds;
        while (!ready->revents)
            ready++;
        expect_reads(harness, ready->fd, 1, 32 * SB_MIB);
        close(ready->fd);
        ready->fd = -1;
    }
}

static unsigned count_descriptors(void)
{
    unsigned count = 0;
    DIR *directory = opendir("/proc/self/fd");
    assert_non_null(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static void dropped_handshakes_leak_nothing(void **state)
{
    static const char script[] =
        "\0\0\0\3IHAVEOPT\0\0\0\10\0\0\0\0IHAVEOPT\0\0\0\7\0\0\0\6\0\0\0\0\0";
    struct harness *harness = *state;
    unsigned descriptors = count_descriptors();
    for (unsigned i = 0; i < 200; i++) {
        int fd = raw_connect(harness);
        (void)send(fd, script, i % sizeof(script), MSG_NOSIGNAL);
        close(fd);
    }
    SB_AUTO_CLOSE int fd = raw_open(harness); /* accepted after all of them */
    EVENTUALLY(harness_info(harness).clients == 1);
    assert_int_equal(count_descriptors(), descriptors + 2);

    send_reads(fd, 1, 14 * SB_MIB); /* in one pass only if every buffer can be borrowed */
    expect_reads(harness, fd, 1, 14 * SB_MIB);
    assert_int_equal(ram_count(&harness->disk, &harness->disk.reads), 14 * 8);
}

static void the_limit_on_connections_favours_those_that_finish_the_handshake(void **state)
{
    struct harness *harness = *state;
    int fds[SB_MAX_CONNECTIONS];
    int idler = raw_haggle(harness);
    for (unsigned i = 0; i < SB_MAX_CONNECTIONS; i++)
        fds[i] = raw_open(harness);
    assert_int_equal(raw_expect_end(idler), 0);
    assert_int_equal(raw_expect_end(raw_connect(harness)), 0);

    SB_AUTO_CLOSE int kernel = open_as_kernel(harness);
    raw_expect_service(harness, kernel);
    struct sb_server_info info = harness_info(harness);
    assert_int_equal(info.clients, SB_MAX_CONNECTIONS);
    assert_int_equal(info.kernel, 1);
    assert_int_equal(info.refused, 2);
    for (unsigned i = 0; i < SB_MAX_CONNECTIONS; i++) {
        raw_expect_service(harness, fds[i]);
        close(fds[i]);
    }
}

static void *stop_server(void *server)
{
    sb_server_stop(server);
    return NULL;
}

static void a_stop_answers_what_has_arrived_and_outlasts_no_client(void **state)
{
    struct harness *harness = *state;
    struct ram *disk = &harness->disk;
    int idle = raw_open(harness);
    int haggling = raw_haggle(harness);
    int deaf = raw_open(harness);
    send_reads(deaf, 16, SB_MIB);
    EVENTUALLY(raw_is_readable(deaf));

    int flushing = raw_open(harness);
    RAM_SET(disk, holds_flushes, true);
    raw_request(flushing, NBD_CMD_FLUSH, 0, 1, 0, 0);
    EVENTUALLY(ram_count(disk, &disk->flushes) == 1);
    int reading = raw_open(harness);
    RAM_SET(disk, stalled, true);
    send_reads(reading, 200, 512);

    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, stop_server, harness->server), 0);
    harness->server = NULL;
    raw_expect_end(haggling);
    RAM_SET(disk, stalled, false);
    expect_reads(harness, reading, 200, 512);
    assert_int_equal(raw_expect_end(reading), 0);
    assert_int_equal(raw_expect_end(idle), 0);

    EVENTUALLY(has_hung_up(deaf));
    ram_commit(disk); /* the export is waited for longer than any client */
    assert_int_equal(raw_reply(flushing, NULL), 0);
    assert_int_equal(raw_expect_end(flushing), 0);
    pthread_join(thread, NULL);
    close(deaf);
}

static struct sb_server *logging_server;
static unsigned lines_logged;

static void log_by_taking_the_lock(enum sb_level level, const char *line)
{
    struct sb_server_info info;
    sb_server_describe(logging_server, &info);
    lines_logged += level == SB_LOG_WARNING && strstr(line, "dropped 20 stalled");
}

static void deaf_clients_are_dropped_at_a_stop_and_logged_without_the_lock(void **state)
{
    struct harness *harness = *state;
    int deaf[20];
    deafen(harness, deaf, SB_COUNT_OF(deaf), 4 * SB_MIB);
    logging_server = harness->server;
    sb_log_to(log_by_taking_the_lock);
    sb_server_stop(harness->server);
    harness->server = NULL;
    sb_log_to(NULL);
    assert_int_equal(lines_logged, 1);
    for (unsigned i = 0; i < SB_COUNT_OF(deaf); i++)
        raw_expect_end(deaf[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(random_io_from_several_clients_agrees_with_an_array),
        HARNESS_TEST(one_connection_keeps_a_slow_store_busy),
        HARNESS_TEST(reads_pass_writes_that_are_held_back),
        HARNESS_TEST(a_request_that_had_to_wait_in_the_inbox_is_not_forgotten),
        HARNESS_TEST(a_newcomer_is_served_while_every_worker_is_busy),
        HARNESS_TEST(clients_that_read_no_replies_delay_nobody),
        HARNESS_TEST(clients_stalled_in_mid_payload_delay_nobody),
        HARNESS_TEST(a_read_in_two_passes_sends_no_bad_data),
        HARNESS_TEST(no_reply_comes_inside_a_read_in_two_passes),
        HARNESS_TEST(the_kernel_s_farewell_is_told_from_a_break),
        HARNESS_TEST(the_largest_reads_are_answered_in_any_order),
        HARNESS_TEST(dropped_handshakes_leak_nothing),
        HARNESS_TEST(the_limit_on_connections_favours_those_that_finish_the_handshake),
        HARNESS_TEST(a_stop_answers_what_has_arrived_and_outlasts_no_client),
        HARNESS_TEST(deaf_clients_are_dropped_at_a_stop_and_logged_without_the_lock),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

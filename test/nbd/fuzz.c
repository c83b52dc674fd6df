#include "nbd/fuzz.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/util.h"
#include "frontend/nbd/server.h"
#include "nbd/ram.h"

static struct sb_server *the_server(void)
{
    static struct sb_server *server;
    static struct ram rams[2];
    if (!server) {
        struct sb_error error;
        struct sb_export exports[] = {ram_open(&rams[0], "a", FUZZ_DISK_BYTES),
                                      ram_open(&rams[1], "b", FUZZ_DISK_BYTES)};
        exports[1].read_only = true;
        rams[0].failure = -EBADMSG;
        rams[0].bad_offset = FUZZ_DISK_BYTES / 2;
        if (sb_server_start(&server, exports, 2, &error) != SB_OK)
            abort();
    }
    return server;
}

void fuzz_converse(const uint8_t *bytes, size_t length, size_t step)
{
    static uint8_t sink[256 << 10];
    struct sb_error error;
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) != 0 ||
        sb_server_serve(the_server(), ends[0], &error) != SB_OK)
        abort();
    SB_AUTO_CLOSE int fd = ends[1];

    for (;;) {
        ssize_t sent = length > 0 ? send(fd, bytes, SB_MIN(length, step), MSG_NOSIGNAL) : 0;
        if (sent > 0) {
            bytes += sent;
            length -= (size_t)sent;
        }
        if (length == 0)
            shutdown(fd, SHUT_WR);
        poll(&(struct pollfd){.fd = fd, .events = length > 0 ? POLLIN | POLLOUT : POLLIN}, 1, -1);
        ssize_t got = recv(fd, sink, sizeof(sink), 0);
        if (got == 0 || (got < 0 && errno == ECONNRESET))
            break;
    }
    struct sb_server_info info;
    sb_server_describe(the_server(), &info);
    assert(info.clients == 0);
}

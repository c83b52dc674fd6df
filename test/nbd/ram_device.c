/*
 * For the guest test: nbd-ram-device ublk|netlink|ioctl|read-only DEVICE [SECTOR_SIZE]
 * attaches 16 MiB of memory, prints "ready", and serves until SIGTERM or a disconnect from outside.
 * SIGUSR1 stalls the store, or ends the stall. SIGHUP is a SIGTERM that any opener makes it refuse.
 * SIGUSR2 holds writes back, or lets them go. SIGALRM makes the store slow.
 */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/signalfd.h>

#include "base/util.h"
#include "frontend/device.h"
#include "frontend/nbd/server.h"
#include "nbd/ram.h"

static enum sb_status give_up(struct sb_device *device, struct sb_error *error)
{
    SB_TRY(sb_device_check_unused(device, error));
    return sb_device_disconnect_unused(device, error);
}

static void serve(struct sb_device *device, struct ram *ram, int signal_fd)
{
    struct pollfd fds[] = {{.fd = signal_fd, .events = POLLIN},
                           {.fd = sb_device_hangup_fd(device)}};
    struct signalfd_siginfo info;
    struct sb_error error;
    while (poll(fds, 2, -1) > 0 && !fds[1].revents && read(signal_fd, &info, sizeof(info)) > 0) {
        if (info.ssi_signo == SIGUSR1) {
            RAM_SET(ram, stalled, !ram->stalled);
            puts(ram->stalled ? "stalled" : "resumed");
        } else if (info.ssi_signo == SIGUSR2) {
            RAM_SET(ram, holds_writes, !ram->holds_writes);
            puts(ram->holds_writes ? "holding" : "letting go");
        } else if (info.ssi_signo == SIGALRM) {
            RAM_SET(ram, delay_ms, 500);
            RAM_SET(ram, most_inside, 0);
            puts("slow");
        } else if (info.ssi_signo == SIGTERM || give_up(device, &error) == SB_OK) {
            return;
        } else {
            puts(error.message);
        }
    }
}

static enum sb_status run(const char *mode, const char *path, unsigned sector_size,
                          struct sb_error *error)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGUSR1);
    sigaddset(&signals, SIGUSR2);
    sigaddset(&signals, SIGALRM);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    struct sb_device_choice choice;
    SB_TRY(sb_device_choose(&choice, path, error));

    static struct ram ram;
    struct sb_export export = ram_open(&ram, "ram", 16 * SB_MIB);
    export.read_only = strcmp(mode, "read-only") == 0;
    struct sb_attach_options options = {
        .exports = &export,
        .sector_size = sector_size,
        .devices = 1,
        .avoid_netlink = strcmp(mode, "ioctl") == 0,
    };
    struct sb_device *device = NULL;
    if (choice.driver->needs_server)
        SB_TRY(sb_server_start(&options.server, &export, 1, error));
    SB_TRY(sb_device_attach(&device, &choice, &options, error));
    puts("ready");

    serve(device, &ram, signalfd(-1, &signals, 0));
    SB_TRY(sb_device_detach(device, error));
    sb_server_stop(options.server);
    printf("%u at once\n", ram.most_inside);
    if (memmem(ram.bytes, ram.size, "a marker", 8))
        puts("found a marker");
    return SB_OK;
}

int main(int argc, char **argv)
{
    struct sb_error error;
    setlinebuf(stdout);
    if (argc != 3 && argc != 4)
        return SB_USAGE;
    unsigned sector_size = argc == 4 ? (unsigned)strtoul(argv[3], NULL, 10) : 4096;
    enum sb_status status = run(argv[1], argv[2], sector_size, &error);
    if (status != SB_OK)
        puts(error.message);
    return (int)status;
}

/* A server over two RAM exports, and two kinds of client: libnbd, and bytes on a socket. */
#pragma once

#include <libnbd.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "frontend/nbd/server.h"
#include "nbd/ram.h"
#include "support/unit.h"

#define DISK_BYTES (34 * SB_MIB)
#define OTHER_BYTES SB_MIB

enum {
    PATIENCE_MS = 60000,
};

struct harness {
    struct ram disk;  /* "disk" */
    struct ram other; /* "other", which is read-only */
    struct sb_server *server;
    _Atomic enum sb_kernel_state kernel;
    char directory[64];
    char socket_path[80];
};

int harness_setup(void **state);
int harness_setup_flushing_every_write(void **state);
int harness_teardown(void **state);
#define HARNESS_TEST(test) cmocka_unit_test_setup_teardown(test, harness_setup, harness_teardown)

#define EVENTUALLY(condition)                                                                      \
    for (uint64_t limit = sb_now_ms() + PATIENCE_MS; !(condition); sb_sleep_ms(1))                 \
    assert_true(sb_now_ms() < limit)

struct sb_server_info harness_info(struct harness *harness);

/* Bytes that differ with `seed`. */
void fill(void *bytes, size_t length, uint64_t seed);

/* A handle that sends whatever it is told to, valid or not. */
struct nbd_handle *client_new(void);
struct nbd_handle *client_connect(struct harness *harness, const char *export, bool structured);

/* Connected, with nothing read or sent. */
int raw_connect(struct harness *harness);
/* Past the greeting and the flags. */
int raw_haggle(struct harness *harness);
/* In transmission with "disk", with simple replies. */
int raw_open(struct harness *harness);

void raw_send(int fd, const void *bytes, size_t length);
void raw_receive(int fd, void *bytes, size_t length);
bool raw_is_readable(int fd);
/* Reads and ignores whatever comes first, and closes `fd`. Returns how much that was. */
size_t raw_expect_end(int fd);

void raw_option(int fd, uint32_t option, const void *data, uint32_t length);
/* The type of the next reply, whose payload is ignored. */
uint32_t raw_option_reply(int fd, uint32_t option);

void raw_encode(uint8_t *bytes, uint16_t type, uint16_t flags, uint64_t cookie, uint64_t offset,
                uint32_t length);
void raw_request(int fd, uint16_t type, uint16_t flags, uint64_t cookie, uint64_t offset,
                 uint32_t length);
/* The error of the next simple reply. `cookie` may be NULL. */
uint32_t raw_reply(int fd, uint64_t *cookie);
/* Checks that the connection is in step, by reading a block. */
void raw_expect_service(struct harness *harness, int fd);

/* One command of the transmission phase: decoding, checking, running, and encoding its reply. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "frontend/nbd/handshake.h"
#include "frontend/nbd/protocol.h"

struct sb_command {
    uint64_t cookie;
    uint64_t offset;
    uint32_t length;
    uint16_t type;
    uint16_t flags;
};

/* All of a reply, or of one chunk, but its data. */
struct sb_reply_head {
    uint8_t bytes[NBD_CHUNK_BYTES + 8];
    uint32_t length;
};

/* False if the bytes are not a request. */
bool sb_command_decode(struct sb_command *command, const uint8_t bytes[static NBD_REQUEST_BYTES]);

/* 0, or the protocol's error for a command that must not run. */
uint32_t sb_command_check(const struct sb_command *command, const struct sb_terms *terms);

/* Whether every byte of its range passes through a buffer. */
bool sb_command_moves_data(const struct sb_command *command);

bool sb_command_is_change(const struct sb_command *command);

/* Whether a command that succeeded still needs a flush before its reply. */
bool sb_command_needs_flush(const struct sb_command *command, const struct sb_export *export);

/*
 * Runs a checked command, or a part of its range, other than FLUSH. A write's data is in `buffer`;
 * the reply's goes there, and `produced` says how much. Returns 0 or the protocol's error.
 */
uint32_t sb_command_run(const struct sb_command *command, const struct sb_export *export,
                        uint8_t *buffer, size_t capacity, size_t *produced);

/* The protocol's error for an export's result. */
uint32_t sb_wire_error(int result);

/* The head of the last reply to a command, before `data_length` bytes of data. */
void sb_encode_reply(struct sb_reply_head *head, const struct sb_command *command, bool structured,
                     uint32_t error, size_t data_length);

/* The head of a chunk that carries the part of a read that `part` describes, with more to come. */
void sb_encode_chunk(struct sb_reply_head *head, const struct sb_command *part);

/*
 * An RPMB, frame by frame, in place of the kernel's. It shares no code with the product. There is
 * one in each process, and any thread may make any call.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    RPMB_SIM_BLOCKS = 512,
    RPMB_SIM_BLOCK_BYTES = 256,
    RPMB_SIM_FRAME_BYTES = 512,
};

/* A new device, whose blocks are full of `erased`. With `key` NULL, none is programmed. */
void rpmb_sim_reset(const uint8_t *key, uint8_t erased);

void rpmb_sim_peek(unsigned address, uint8_t block[static RPMB_SIM_BLOCK_BYTES]);
void rpmb_sim_poke(unsigned address, const uint8_t block[static RPMB_SIM_BLOCK_BYTES]);
uint32_t rpmb_sim_write_counter(void);
void rpmb_sim_set_write_counter(uint32_t count);
void rpmb_sim_set_write_ms(unsigned milliseconds);

enum rpmb_fault {
    RPMB_NO_FAULT,
    RPMB_DROP_REQUEST,
    RPMB_LOSE_REPLY,
    RPMB_WRITE_LATE,    /* fails, but is applied after the next exchange */
    RPMB_WRITE_LATER,   /* fails, but is applied just before the next write */
    RPMB_WRITE_INSTEAD, /* fails, but is applied and answered in place of the next write */
    RPMB_REPLAY,        /* dropped, and answered with the last good response of its type */
    RPMB_ALL_ZEROS,     /* dropped, and answered with zeros */
    RPMB_FORGE,         /* dropped, and answered as a device with another key would */
    RPMB_WRONG_BLOCK,   /* a read is redirected to the next address */
    RPMB_WRONG_TYPE,    /* a read is turned into a read of the write counter */
    RPMB_SECOND_WRITER, /* somebody who takes no locks writes the last block first */
    RPMB_REJECT_ADDRESS,
    RPMB_FAULTS,
};

/* After `after` more exchanges, the next `times` suffer the fault. */
void rpmb_sim_fail(enum rpmb_fault fault, unsigned after, unsigned times);
/* How many have so far. */
unsigned rpmb_sim_faults_struck(void);

/* Stands on the bus: picks each exchange's fault, and may then change the response. */
struct rpmb_meddler {
    enum rpmb_fault (*pick)(void);
    void (*change)(uint8_t response[static RPMB_SIM_FRAME_BYTES]);
};
void rpmb_sim_meddle(struct rpmb_meddler meddler);

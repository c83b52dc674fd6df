/*
 * What format 2 adds to the commit record: a list of parts, each with a type and a length. A new
 * thing to remember is a new part, and a record with an unknown one is too new.
 */
#pragma once

#include "format/record.h"

enum {
    SB_PARTS_MAX_BYTES = 7168
};

/* Writes into zeros, and returns the length. */
size_t sb_parts_encode(uint8_t *bytes, const struct sb_record *record);

/* The list ends with `available`, or at a type of 0. */
bool sb_parts_decode(struct sb_record *record, const uint8_t *bytes, size_t available);

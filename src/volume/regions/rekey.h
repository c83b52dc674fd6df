/*
 * A rekey, after the changeover: sealing all flakes and pages anew, letting the old keys go, and
 * scrubbing. The record says how far that is, so it goes on by itself whenever the volume is open.
 */
#pragma once

#include "volume/volume.h"

int sb_rekey_new(struct sb_volume *volume);

/* The converter's other task, called as sb_convert_step() is. */
uint64_t sb_rekey_step(struct sb_volume *volume);

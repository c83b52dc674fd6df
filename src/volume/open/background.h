/* The background threads: one for each enum sb_task. */
#pragma once

#include "volume/volume.h"

/* Without the lock. After a stop the volume works on, with its callers doing everything. */
enum sb_status sb_background_start(struct sb_volume *volume, struct sb_error *error);
void sb_background_stop(struct sb_volume *volume);

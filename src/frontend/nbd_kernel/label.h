/* The label by which a later process can tell that this one, having attached a device, has died. */
#pragma once

#include "frontend/kernel/node.h"

enum {
    SB_LABEL_BYTES = 64,
};

void sb_own_label(char label[static SB_LABEL_BYTES]);

/* Whether the device bears such a label, and the process is certainly dead. */
bool sb_node_is_orphan(const struct sb_node *node);

/* For the guest tests: ublk-delete N takes /dev/ublkbN from its server, as `ublk del` does. */
#include <stdlib.h>

#include "frontend/ublk/control.h"

int main(int argc, char **argv)
{
    struct sb_ublk_control control;
    return argc != 2 || sb_ublk_control_open(&control) != 0 ||
           sb_ublk_delete(&control, (unsigned)strtoul(argv[1], NULL, 10)) != 0;
}

#!/bin/bash
# The guest has what the other scripts take for granted.
. test/guest/lib.sh

modprobe -a nbd f2fs dm-crypt loop
test -b /dev/nbd0
exits 1 touch "$ROOT/written-by-a-guest"

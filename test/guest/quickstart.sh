#!/bin/bash
# tools/quickstart where the kernel has nbd and F2FS. The packaging tests run its other path.
. test/guest/lib.sh

mkdir scratch
TMPDIR=$PWD/scratch "$ROOT/tools/quickstart" --bin "$SHARE/bin" | tee output
grep -qx '$ diff -r files mnt/files' output
grep -q 'both attacks were caught' output
rmdir scratch
test ! -e /sys/block/nbd0/pid

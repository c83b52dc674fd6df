#!/bin/bash
# The comparison with dm-crypt runs, and leaves nothing behind, even if it is interrupted.
# With arguments, it only runs the comparison. This is how the published counts are made:
#   test/testbed/uml.sh --share "$PWD" --timeout 1200 test/guest/dm-crypt.sh \
#       --bin "$PWD/build/bin" --size 100M --rounds 1 --output "$PWD/docs/results"
. test/guest/lib.sh

bench=("$ROOT/tools/bench" dm-crypt --counts-only --bin "$SHARE/bin" --output /tmp/out)
(($# == 0)) || exec "${bench[@]}" "$@"

leftovers() {
	ls /dev/shm
	losetup --all
	dmsetup ls | grep sb-bench || :
	grep sb-bench /proc/mounts || :
	compgen -G '/sys/block/nbd*/pid' || :
}
clean() { [[ -z $(leftovers) ]]; }

"${bench[@]}" --size 16M --rounds 1 --jobs ext4-ordered --servers strongbox
jq -e '.samples | length == 16 and all(.requests > 0 and (has("seconds") | not))' out/dm-crypt.json
eventually clean

"${bench[@]}" --size 16M --rounds 1000 --jobs ext4-ordered --servers dm-crypt &
eventually grep -q sb-bench /proc/mounts
kill $!
exits 130 wait $!
eventually clean

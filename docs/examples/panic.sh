#!/bin/bash
# Read from a fast mirror every day. In danger, destroy it, and keep only the strong one.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

for size in "${MIB}M" 16G; do
	echo "A mirrored volume of $size that holds $MIB MiB:"
	serve --strategy mirrored --cipher chacha8,freestyle-secure --size "$size"
	runs=1 timed "write to both mirrors" nbdcopy --flush --destination-is-zero data "$disk"
	timed "read from chacha8" nbdcopy "$disk" null:
	runs=1 timed "panic" ctl panic
	timed "read from freestyle-secure, all that is left" nbdcopy "$disk" null:
	holds "$disk" data
done

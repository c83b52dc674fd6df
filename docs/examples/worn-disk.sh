#!/bin/bash
# A worn disk answers late. A faster cipher wins some of the time back. nbdkit plays the disk.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

volume="nbd+unix:///?socket=$work/store.socket"

# plug DELAY: puts the volume on a new disk, whose every read takes that much longer.
plug() {
	close
	[[ ! -s store.pid ]] || kill "$(<store.pid)"
	rm -f store.pid store.socket
	nbdkit --unix store.socket --pidfile store.pid --filter=delay \
		memory "$((MIB * 2 + 32))M" "delay-read=$1"
	until [[ -s store.pid ]]; do sleep 0.01; done
	serve --size "${MIB}M" --cipher freestyle-secure
	nbdcopy --flush data "$disk"
}

read_all() { nbdcopy --synchronous --request-size=$((1 << 20)) "$disk" null:; }

echo "Read $MIB MiB, 1 MiB at a time:"
plug 0ms
timed "healthy disk, freestyle-secure" read_all
plug 1ms
timed "1 ms more for each read, freestyle-secure" read_all
ctl cipher set chacha8
runs=1 timed "convert to chacha8, once" ctl cipher convert
timed "1 ms more for each read, chacha8" read_all
holds "$disk" data

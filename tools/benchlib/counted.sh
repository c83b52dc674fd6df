#!/bin/bash
# The guest's half of `tools/bench counted`. It runs $SHARE/plan, whose lines call measure().
set -Eeuo pipefail
trap 'echo "the guest failed at: $BASH_COMMAND" >&2' ERR

size=$1
cp -r "$SHARE/bin" /tmp/bin
export PATH=/tmp/bin:$PATH XDG_STATE_HOME=/tmp/state
cd /tmp
printf 'a passphrase for benchmarks' >key
uname -r >"$SHARE/kernel"

# The clock leaps while the guest waits for the host, so nothing may be left to load during a job.
# (The root is cached for good, and no job drops that cache.)
ldd bin/* "$(command -v fio)" | grep -o '/[^ ]*\.so[^ ]*' | sort -u |
	xargs cat "$(command -v fio)" >/dev/null

# Each stack sets `device`, and `close` to the command that takes it down.
strongbox() {
	device=$1 close=(sb-ctl close store)
	if [[ $device == /dev/ublk* ]]; then modprobe ublk_drv; else modprobe nbd; fi
	sb-init --size "$size" --cipher "$2" --key-file key --pbkdf-memory 1024 \
		--pbkdf-force-iterations 1 --counter file:/tmp/counter "${init_args[@]}" store >/dev/null
	fallocate -l "$(stat -c %s store)" store
	sb-daemon --background --key-file key "${daemon_args[@]}" store "$device" >/dev/null
}

dm_crypt() {
	local module
	device=/dev/mapper/peer close=(close_dm_crypt)
	modprobe -a loop dm-crypt dm-integrity
	# Loaded on demand, these would time out. Those that the processor cannot run refuse to load.
	for module in "${crypto_modules[@]}"; do modprobe -q "$module" || :; done
	fallocate -l $((size + size / 16 + (4 << 20))) store
	losetup -b 4096 /dev/loop0 store
	cryptsetup luksFormat --batch-mode --type=luks2 --sector-size=4096 --pbkdf=pbkdf2 \
		--pbkdf-force-iterations=1000 --luks2-keyslots-size=1m --key-file key "$@" /dev/loop0 \
		>/dev/null
	cryptsetup open --perf-no_read_workqueue --perf-no_write_workqueue --key-file key \
		/dev/loop0 peer
}

close_dm_crypt() {
	cryptsetup close peer
	losetup --detach /dev/loop0
}

# measure NAME STACK [ARGUMENT...]: runs NAME.fio on the device, and NAME.f2fs.fio on F2FS.
measure() {
	local name=$1
	echo "$name"
	"${@:2}"
	cat /proc/crypto >"$SHARE/$name.crypto"
	if [[ -e $SHARE/$name.fio ]]; then
		DEVICE=$device fio --output-format=json --output=result "$SHARE/$name.fio"
		mv result "$SHARE/$name.json"
	fi
	if [[ -e $SHARE/$name.f2fs.fio ]]; then
		modprobe f2fs
		mkfs.f2fs -q -f "$device" $((size / $(blockdev --getss "$device")))
		mount -t f2fs -o noatime "$device" /mnt
		fio --output-format=json --output=result "$SHARE/$name.f2fs.fio"
		umount /mnt
		mv result "$SHARE/$name.f2fs.json"
	fi
	"${close[@]}" >/dev/null
	rm -rf store counter state
}

init_args=() daemon_args=() crypto_modules=()
# shellcheck source=/dev/null
. "$SHARE/plan"

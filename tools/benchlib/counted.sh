#!/bin/bash
# The guest's half of `tools/bench counted`. It runs $SHARE/plan, whose lines call measure().
set -Eeuo pipefail
shopt -s nullglob
trap 'echo "the guest failed at: $BASH_COMMAND" >&2' ERR

size=$1
cp -r "$SHARE/bin" /tmp/bin
export PATH=/tmp/bin:$PATH XDG_STATE_HOME=/tmp/state
cd /tmp
printf 'a passphrase for benchmarks' >key
uname -r >"$SHARE/kernel"

# The clock leaps while the guest waits for the host, so nothing may be left to load during a job.
# fio and its hooks get a root in memory; the daemon's libraries need only be cached.
libraries() { ldd "$@" | grep -o '/[^ ]*\.so[^ ]*' | sort -u; }
libraries bin/sb-daemon | xargs cat >/dev/null
mkdir -p root/{bin,dev,mnt,proc,sys,tmp}
libraries "$(command -v fio)" | xargs cp --parents -t root
cp "$(command -v fio)" "$(command -v busybox)" root/bin
ln -s busybox root/bin/sh
for directory in dev proc sys; do mount --bind "/$directory" "root/$directory"; done
printf '#!/bin/sh\nexec /bin/busybox grep -m1 idle_sleeptime /proc/timer_list\n' >root/idle
chmod +x root/idle

# run_fio NAME: runs $SHARE/NAME.fio, and hands back its report and what its hooks wrote.
run_fio() {
	local file
	cp "$SHARE/$1.fio" root/jobs
	DEVICE=$device chroot root /bin/fio --output-format=json --output=json jobs
	for file in root/json root/[!-]*run.txt; do mv "$file" "$SHARE/$1.${file#root/}"; done
}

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
	# A sector has no tag until it is written, and only a file system reads ahead of its writes.
	[[ $* != *--integrity* || -e $SHARE/$name.f2fs.fio ]] || set -- "$@" --integrity-no-wipe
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
	[[ ! -e $SHARE/$name.fio ]] || run_fio "$name"
	if [[ -e $SHARE/$name.f2fs.fio ]]; then
		modprobe f2fs
		mkfs.f2fs -q -f "$device" $((size / $(blockdev --getss "$device")))
		mount -t f2fs -o noatime "$device" root/mnt
		run_fio "$name.f2fs"
		umount root/mnt
	fi
	"${close[@]}" >/dev/null
	rm -rf store counter state
}

init_args=() daemon_args=() crypto_modules=()
# shellcheck source=/dev/null
. "$SHARE/plan"

#!/bin/bash
# The daemon is killed under F2FS, in the middle of fsynced writes. Every file whose fsync had
# returned is intact afterwards.
. test/guest/lib.sh
modprobe "$DRIVER"

# Writes files until one fails, and keeps a twin of each that was fsynced.
writer() {
	local count=0 file
	while :; do
		file=$1-$((count += 1))
		noise $((RANDOM * 8 + 1)) "$file"
		dd if="$file" of="/mnt/$file" bs=64k conv=fsync status=none 2>/dev/null || return 0
		mv "$file" synced
	done
}

has_synced() {
	local files=(synced/"$1"-*)
	((${#files[@]} >= $2))
}

mkdir synced
format --size 256M disk.sb
serve --pid-file pid disk.sb ${DEV}0
mkfs.f2fs -q ${DEV}0

for round in 1 2 3; do
	mount -t f2fs ${DEV}0 /mnt
	writer "$round-a" &
	writer "$round-b" &
	eventually has_synced "$round" 15
	daemon=$(<pid)
	kill -KILL "$daemon"
	wait
	eventually test ! -e "/proc/$daemon/fd/0"

	exits 5 serve disk.sb ${DEV}0
	umount /mnt
	serve --verify --pid-file pid disk.sb ${DEV}0
	mount -t f2fs ${DEV}0 /mnt
	(cd synced && sha256sum -- *) | (cd /mnt && sha256sum --check --quiet)
	umount /mnt
	check_fs f2fs ${DEV}0
done
sb-ctl close disk.sb

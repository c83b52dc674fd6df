#!/bin/bash
# F2FS and ext4 are filled to the brim, rewritten, closed, reopened and compared with a twin in
# memory. F2FS is on a file, and ext4 on a block device.
. test/guest/lib.sh
modprobe -a "$DRIVER" loop

fill() {
	local count=0
	cp -r "$ROOT/src" twin
	cp -r twin/. /mnt
	while noise $((4000000 + count * 4099)) "twin/$count" && cp "twin/$count" /mnt 2>cp.log; do
		count=$((count + 1))
	done
	grep -q 'No space left' cp.log
	((count >= 8)) || fail "only $count files fitted"
	rm -f {twin,/mnt}/$count
	sync -f /mnt
}

# Replaces some files whole, and patches the others in place.
rewrite() {
	local file
	noise 300000 patch
	for file in twin/[0-9]*; do
		file=${file#twin/}
		if ((file % 2)); then
			rm "/mnt/$file"
			sync -f /mnt
			noise 3000000 "twin/$file"
			cp "twin/$file" /mnt
		else
			for tree in twin /mnt; do
				dd if=patch of="$tree/$file" bs=64k seek=$((file * 77777)) oflag=seek_bytes \
					conv=notrunc,fsync status=none
			done
		fi
	done
	fstrim /mnt
}

# exercise TYPE BACKING
exercise() {
	serve "$2" ${DEV}0
	"mkfs.$1" -q ${DEV}0
	mount -t "$1" ${DEV}0 /mnt
	fill
	exits 5 sb-ctl close "$2"
	rewrite
	umount /mnt
	sb-ctl close "$2"

	sb-ctl verify "${KEY[@]}" "$2"
	serve "$2" ${DEV}0
	check_fs "$1" ${DEV}0
	mount -t "$1" ${DEV}0 /mnt
	diff -r -x lost+found twin /mnt
	umount /mnt
	sb-ctl close ${DEV}0
	rm -r twin
}

format --size 128M disk.sb
exercise f2fs disk.sb

truncate -s 96M disk.img
store=$(losetup --find --show disk.img)
mkfs.ext4 -q "$store"
exits 5 format "$store"
mount "$store" /mnt
exits 5 format --force "$store"
umount /mnt
format --force "$store"
exits 2 blkid -p -n ext4 "$store"
exercise ext4 "$store"

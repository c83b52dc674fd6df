#!/bin/bash
# guest: uml --mem 256 --timeout 600
# Four times the guest's memory goes through its page cache. The kernel can free those pages only
# through the daemon, so a daemon that waits for memory would wait for ever.
. test/guest/lib.sh
modprobe "$DRIVER"
trap 'rm -f "$SHARE/disk.sb"' EXIT

noise $((8 << 20)) piece
count=${1:-128}
pieces=()
for _ in $(seq "$count"); do pieces+=(piece); done

format --size 1280M "$SHARE/disk.sb"
serve "$SHARE/disk.sb" ${DEV}0
mkfs.f2fs -q ${DEV}0
mount -t f2fs ${DEV}0 /mnt
cat "${pieces[@]}" >/mnt/big
umount /mnt

mount -t f2fs ${DEV}0 /mnt
(($(stat -c %s /mnt/big) == count << 23))
for index in 0 1 $((count / 2)) $((count - 1)); do
	cmp -n $((8 << 20)) piece /mnt/big 0 $((index << 23))
done
umount /mnt
sb-ctl close "$SHARE/disk.sb"
dmesg >dmesg.log
exits 1 grep -iE 'out of memory|blocked for more|I/O error' dmesg.log

#!/bin/bash
# guest: uml --mem 256 --timeout 600
# Four times the guest's memory goes through its page cache. The kernel can free those pages only
# through the daemon, so a daemon that waits for memory would wait for ever.
. test/guest/lib.sh
modprobe nbd
trap 'rm -f "$SHARE/disk.sb"' EXIT

noise $((8 << 20)) piece
pieces=()
for _ in {1..128}; do pieces+=(piece); done

format --size 1280M "$SHARE/disk.sb"
serve "$SHARE/disk.sb" /dev/nbd0
mkfs.f2fs -q /dev/nbd0
mount -t f2fs /dev/nbd0 /mnt
cat "${pieces[@]}" >/mnt/big
umount /mnt

mount -t f2fs /dev/nbd0 /mnt
(($(stat -c %s /mnt/big) == 1 << 30))
for index in 0 1 63 127; do
	cmp -n $((8 << 20)) piece /mnt/big 0 $((index << 23))
done
umount /mnt
sb-ctl close "$SHARE/disk.sb"
dmesg >dmesg.log
exits 1 grep -iE 'out of memory|blocked for more|I/O error' dmesg.log

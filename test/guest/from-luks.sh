#!/bin/bash
# A file system moves in from an opened LUKS mapping, which stays as it was.
. test/guest/lib.sh
modprobe -a nbd loop dm-crypt

truncate -s 48M luks.img
cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 "${KEY[@]}" luks.img
cryptsetup open "${KEY[@]}" luks.img old
mkfs.ext4 -q -d "$ROOT/src" /dev/mapper/old
cp luks.img before.img

format --from /dev/mapper/old disk.sb
serve disk.sb /dev/nbd0
cmp /dev/mapper/old /dev/nbd0
cryptsetup close old
cmp before.img luks.img

mount -t ext4 /dev/nbd0 /mnt
diff -r -x lost+found "$ROOT/src" /mnt
umount /mnt
sb-ctl close disk.sb

# One that was made for 512-byte sectors gets them from the header. With 4096, it needs a loop device.
mkfs.ext4 -q -b 1024 -d "$ROOT/src" small.img 32M
format --from small.img small.sb
serve small.sb /dev/nbd0
mount -t ext4 /dev/nbd0 /mnt
umount /mnt
eventually sb-ctl close small.sb
serve --sector-size 4096 small.sb /dev/nbd0
exits 32 mount -t ext4 /dev/nbd0 /mnt
mount -t ext4 -o loop /dev/nbd0 /mnt
diff -r -x lost+found "$ROOT/src" /mnt
umount /mnt
eventually sb-ctl close small.sb

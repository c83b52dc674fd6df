#!/bin/bash
# F2FS stays mounted, and busy, through a cipher switch and through a panic. The regions of a
# selective volume are mounted side by side.
. test/guest/lib.sh
modprobe "$DRIVER"

# Overwrites and reads back a file on the device itself, until told to stop.
churn() {
	until [[ -e stop ]]; do
		noise 256K churned
		dd if=churned of=/mnt/churned bs=64k conv=notrunc,fsync status=none
		dd if=/mnt/churned bs=64k iflag=direct status=none | cmp - churned
		touch turned
	done
}

one_more_turn() {
	rm -f turned
	eventually test -e turned
}

# under_load BACKING FUNCTION
under_load() {
	serve "$1" ${DEV}0
	mkfs.f2fs -q ${DEV}0
	mount -t f2fs ${DEV}0 /mnt
	dd if=first of=/mnt/first bs=1M conv=fsync status=none
	rm -f stop
	churn &
	one_more_turn
	"$2" "$1"
	one_more_turn
	touch stop
	wait $!
	drop_caches
	cmp first /mnt/first
	umount /mnt
	sb-ctl close "$1"

	serve --verify "$1" ${DEV}0
	check_fs f2fs ${DEV}0
	mount -t f2fs ${DEV}0 /mnt
	cmp first /mnt/first
	cmp churned /mnt/churned
	umount /mnt
	sb-ctl close "$1"
}

# holds BACKING JSON: the ciphers that each region has data under.
holds() {
	[[ $(sb-ctl status --json "$1" | jq -c '[.regions[].data | keys]') == "$2" ]]
}

switch() {
	sb-ctl cipher set aes-256-gcm "${KEY[@]}" "$1"
	one_more_turn
	holds "$1" '[["aes-256-gcm","chacha20"]]'
	sb-ctl cipher convert "${KEY[@]}" "$1"
	holds "$1" '[["aes-256-gcm"]]'
}

panic() {
	holds "$1" '[["chacha8"],["aes-256-gcm"]]'
	sb-ctl panic "${KEY[@]}" "$1"
	holds "$1" '[[],["aes-256-gcm"]]'
}

noise 6M first
noise 5M second

format --size 96M forward.sb
under_load forward.sb switch

format --size 96M --strategy mirrored --cipher chacha8,aes-256-gcm mirrored.sb
under_load mirrored.sb panic

format --strategy selective --cipher chacha8,aes-256-gcm --size 96M,32M selective.sb
mkdir fast strong
mount_both() {
	mount -t f2fs "$1" fast
	mount -t ext4 "$2" strong
}
serve selective.sb chacha8=${DEV}0 aes-256-gcm=${DEV}1
(($(blockdev --getsize64 ${DEV}0) == 96 << 20 && $(blockdev --getsize64 ${DEV}1) == 32 << 20))
mkfs.f2fs -q ${DEV}0
mkfs.ext4 -q ${DEV}1
mount_both ${DEV}0 ${DEV}1
cp first fast
cp second strong
umount fast
exits 5 sb-ctl close selective.sb
(($(<${SYS}0/size) > 0))
umount strong
sb-ctl close ${DEV}1

serve --verify selective.sb aes-256-gcm=${DEV}0 chacha8=${DEV}1
mount_both ${DEV}1 ${DEV}0
cmp first fast/first
cmp second strong/second
umount fast strong
sb-ctl close selective.sb

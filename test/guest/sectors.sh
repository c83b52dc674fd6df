#!/bin/bash
# A GPT image made for 512-byte sectors is imported, shows its partitions, and mounts. Writes to
# single sectors, many at once in each block, all arrive.
# guest: uml --debian 13
. test/guest/lib.sh
modprobe "$DRIVER"

mkdir tree
noise 1M tree/file
truncate -s 32M image
printf '%s\n' 'label: gpt' 'start=2048, size=32768' 'start=34817, size=4096' | sfdisk -q image
mkfs.ext4 -q -b 1024 -d tree -E offset=$((2048 * 512)) image 16M
format --from image disk.sb

serve --sector-size 4096 disk.sb ${DEV}0
[[ $(blockdev --getss ${DEV}0) == 4096 && ! -e ${DEV}0p2 ]]
sb-ctl close disk.sb

serve disk.sb ${DEV}0 # The header has the sector size that the image needs.
[[ $(blockdev --getss ${DEV}0) == 512 ]]
mount ${DEV}0p1 /mnt
cmp tree/file /mnt/file
cp tree/file /mnt/copy
umount /mnt
sectors=(fio --name=sectors --filename="${DEV}0p2" --rw=randwrite --bs=512 --size=256k --direct=1
	--ioengine=libaio --iodepth=64 --verify=crc32c --output=fio.log)
"${sectors[@]}"
sb-ctl close disk.sb

sb-ctl verify "${KEY[@]}" disk.sb
serve --sector-size 512 disk.sb ${DEV}0
"${sectors[@]}" --verify_only
check_fs ext4 ${DEV}0p1
mount ${DEV}0p1 /mnt
cmp tree/file /mnt/copy
umount /mnt
sb-ctl close disk.sb

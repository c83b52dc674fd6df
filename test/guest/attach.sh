#!/bin/bash
# --attach takes the first free device of the best driver, even one that a killed daemon left, and
# prints its path. A write with FUA outlives that daemon.
. test/guest/lib.sh

is_down() {
	! grep -qs '^[1-9]' ${SYS}0/size
}

format --size 16M first.sb
format --size 16M second.sb
noise 64K data
if [[ $DRIVER == nbd ]]; then
	exits 4 serve --attach first.sb 2>log
	grep -q "modprobe ublk_drv' or 'modprobe nbd" log
fi
modprobe -a nbd "$DRIVER"
exits 1 serve --attach first.sb ${DEV}0

[[ $(serve --attach --pid-file pid first.sb) == "${DEV}0" ]]
sb-daemon "${KEY[@]}" --attach --read-only second.sb >path &
eventually test -s path
[[ $(<path) == "${DEV}1" && $(blockdev --getro ${DEV}1) == 1 ]]
sb-ctl status ${DEV}1 | grep -q second.sb
sb-ctl close ${DEV}1
wait $!
test ! -e /dev/ublkc1

dd if=data of=${DEV}0 bs=64k oflag=direct,dsync status=none
daemon=$(<pid)
kill -KILL "$daemon"
eventually test ! -e "/proc/$daemon/fd/0"
eventually is_down
[[ $(serve --attach first.sb) == "${DEV}0" ]]
cmp -n 64K data ${DEV}0

# Zeros that must not be a hole take room, as data does. Linux 6.1's nbd asks for no such thing.
blkdiscard --force --zeroout --length 1M ${DEV}0 2>/dev/null
cmp -n 1M /dev/zero ${DEV}0
[[ $DRIVER == nbd ]] || sb-ctl status first.sb | grep -q '^written: *1 MiB'
sb-ctl close first.sb

# Nobody would know the device, so it is given up.
exits 4 serve --attach first.sb >/dev/full
is_down

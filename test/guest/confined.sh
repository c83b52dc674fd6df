#!/bin/bash
# What sb-daemon keeps when it has kernel devices, and that it still works under its filter.
. test/guest/lib.sh

# Locking also brings in all of every shared library, which is not counted here.
check_memory() {
	local resident
	resident=$(awk '/^RssAnon/ {print $2}' "/proc/$(<pid)/status")
	echo "resident: $resident KiB"
	((resident < 128 << 10)) || fail "the daemon takes more than 128 MiB"
}

modprobe -a "$DRIVER" algif_skcipher ecb
format --strategy selective --cipher chacha20,aes-256-xts --size 16M,8M disk.sb
exits 1 serve disk.sb chacha8=${DEV}0
exits 1 serve disk.sb chacha20=${DEV}0 ${DEV}1
serve --xts-engine af-alg --pid-file pid disk.sb ${DEV}0 aes-256-xts=${DEV}1 2>log
pid=$(<pid)

# CAP_DAC_OVERRIDE is gone; CAP_IPC_LOCK and CAP_SYS_ADMIN are left.
for thread in "/proc/$pid/task"/*; do
	for field in 'CapPrm:.0*204000' 'CapEff:.0*204000' 'Seccomp:.2' 'NoNewPrivs:.1'; do
		grep -qx "$field" "$thread/status" || fail "$(<"$thread/comm") lacks $field"
	done
	# PF_MEMALLOC_NOIO, which an I/O flusher has.
	read -ra stat <"$thread/stat"
	((stat[8] & 0x80000)) || fail "$(<"$thread/comm") is no I/O flusher"
done
locked=$(awk '/^VmLck/ {print $2}' "/proc/$pid/status")
((locked > 16384)) || fail "only $locked KiB are locked"
check_memory

noise 1M data
dd if=data of=${DEV}1 bs=1M oflag=direct conv=fsync status=none
sb-ctl status ${DEV}1 >report
grep -q "chacha20=${DEV}0" report
grep -q '1 MiB under aes-256-xts' report
sb-ctl close ${DEV}1
exits 1 grep warning log

# OpenSSL reads what the kernel's engine wrote. The daemon ends with its last device.
serve --pid-file pid disk.sb aes-256-xts=${DEV}0
cmp -n 1M data ${DEV}0
disconnect 0
eventually test ! -e pid

# One that still serves a socket stays, and gives the device's name up to the next.
format --size 16G first.sb
format --size 16M second.sb
serve --pid-file pid --socket first.sock first.sb ${DEV}0
disconnect 0
check_memory
eventually serve second.sb ${DEV}0
sb-ctl status ${DEV}0 | grep -q second.sb
sb-ctl close first.sb
sb-ctl close ${DEV}0

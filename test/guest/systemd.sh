#!/bin/bash
# guest: uml --timeout 900
# systemd boots twice, as a container's init in this guest, with a volume in its fstab: once with
# the key as a credential, once asking for it. The store is on a file system that it mounts too.
. test/guest/lib.sh
[[ -x /lib/systemd/systemd && -x /lib/systemd/systemd-udevd ]] || skip "systemd is not installed"
modprobe nbd nbds_max=1
modprobe -a loop f2fs

mkdir -p etc/{credstore,systemd/system/strongbox@nbd0.service.d} /mnt/{outer,inner}
cp -L /etc/{passwd,group,os-release,ld.so.cache} etc
tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
units=etc/systemd/system
cp "$ROOT/tools/packaging/strongbox@.service" $units

truncate -s 160M outer.img
outer=$(losetup --find --show outer.img)
mkfs.ext4 -q "$outer"
mount "$outer" /mnt/outer
format --size 64M '/mnt/outer/my disk.sb'
serve '/mnt/outer/my disk.sb' /dev/nbd0
mkfs.f2fs -q /dev/nbd0
sb-ctl close /dev/nbd0
umount /mnt/outer

cat >etc/fstab <<-END
	$outer /mnt/outer ext4 defaults 0 0
	/dev/nbd0 /mnt/inner f2fs x-systemd.requires=strongbox@nbd0.service,x-systemd.device-timeout=0 0 0
END
cat >$units/strongbox@nbd0.service.d/override.conf <<-'END'
	[Unit]
	RequiresMountsFor=/mnt/outer
	[Service]
	Environment="BACKING=/mnt/outer/my disk.sb" "OPTIONS=--bump write --verify"
	StandardError=kmsg
END

# Stands in for a person, who mistypes once.
cat >answer <<-'END'
	#!/bin/bash
	for passphrase in mistyped "$(</tmp/key)"; do
		until asked=(/run/systemd/ask-password/ask.*) && [[ -e $asked && $asked != "$last" ]]; do
			sleep 0.5
		done
		echo "$passphrase" >>/tmp/answers
		printf %s "$passphrase" |
			/lib/systemd/systemd-reply-password 1 "$(sed -n 's/^Socket=//p' "$asked")"
		last=$asked
	done
END
chmod +x answer
cat >$units/answer.service <<-END
	[Unit]
	DefaultDependencies=no
	[Service]
	ExecStart=/tmp/answer
END
cat >$units/coldplug.service <<-END
	[Unit]
	DefaultDependencies=no
	After=systemd-udevd.service
	[Service]
	ExecStart=udevadm trigger --action=add $outer /dev/nbd0
END
# What it writes is not synced, so it survives only if the shutdown is in order.
cat >$units/work.service <<-END
	[Unit]
	DefaultDependencies=no
	Requires=local-fs.target
	Wants=answer.service coldplug.service systemd-udevd.service systemd-journald.service
	After=local-fs.target
	SuccessAction=poweroff
	FailureAction=poweroff
	OnFailure=poweroff.target
	[Service]
	Type=oneshot
	ExecStart=sh -c 'cat /tmp/piece >>/mnt/inner/file'
END
ln -s poweroff.target $units/emergency.target
mkdir generators
cp -s /lib/systemd/system-generators/systemd-fstab-generator generators

init() {
	mount --bind /tmp/etc /etc
	mount -t tmpfs tmpfs /run
	mount -t tmpfs tmpfs /var
	mount --bind "$SHARE/bin" /usr/local/bin
	mount --make-rshared / # as systemd does outside a container; credentials need it
	exec env -i container=test SYSTEMD_GENERATOR_PATH=/tmp/generators \
		/lib/systemd/systemd --unit=work.service --log-target=kmsg
}
export -f init

# Expects the kernel's log to hold lines that match these, in this order.
in_order() {
	local pattern line last=0
	for pattern; do
		line=$(grep -n -m1 -- "$pattern" log | cut -d: -f1) || { cat log && fail "no '$pattern'"; }
		((line > last)) || { cat log && fail "'$pattern' came too early"; }
		last=$line
	done
}

boot() {
	dmesg --clear
	# Powering a container off ends its init with SIGINT, if it ends by a signal at all.
	timeout -s KILL 300 unshare --pid --fork --kill-child --mount-proc bash -ec init || :
	dmesg >log
	in_order 'Mounted.*outer' 'Starting.*StrongBox' 'Started.*StrongBox' 'Mounted.*inner' \
		'Unmounted.*inner' 'Stopping.*StrongBox' 'Stopped.*StrongBox' 'Unmounted.*outer'
	exits 1 grep -E 'strongbox.*Failed|ordering cycle|I/O error' log
}

echo on >/proc/sys/kernel/printk_devkmsg
noise 3M piece
cp key etc/credstore/strongbox.nbd0
boot
test ! -e answers
rm etc/credstore/strongbox.nbd0
boot
(($(wc -l <answers) == 2))

mount "$outer" /mnt/outer
serve --verify '/mnt/outer/my disk.sb' /dev/nbd0
check_fs f2fs /dev/nbd0
mount -t f2fs /dev/nbd0 /mnt/inner
cat piece piece | cmp - /mnt/inner/file

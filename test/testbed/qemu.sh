#!/bin/bash
# Run a script as root in a QEMU guest (software emulation, Debian kernel). See README.md.
set -euo pipefail
usage='qemu.sh [--debian 13] [--arm] [--cpu MODEL] [--cpus N] [--icount] [--emmc] [--tpm] [--share DIR] [--timeout SECONDS] [--mem MIB] SCRIPT [ARG...]'
# shellcheck source=common.sh
. "$(dirname "$(realpath "$0")")/common.sh"

# unpack DEB_DIR ROOT
unpack() { local deb; for deb in "$1"/*.deb; do dpkg -x "$deb" "$2"; done; }

# Each fetch_NAME function fills the current (empty) directory.
fetch_kernel() {
	local package
	package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image-/ { print $2 }')
	[[ $package ]] || die "apt does not know linux-image-amd64; run apt-get update"
	apt-get -qq -o APT::Sandbox::User=root download "$package"
	unpack . .
	rm ./*.deb
	make_bootable
}

# fetch_kernel13 [ARCHITECTURE FLAVOUR BUSYBOX]
fetch_kernel13() {
	"$unpack_debs" all "${1-amd64}" trixie "linux-image-${2-amd64}"
	mkdir lib
	mv all/boot .
	mv all/usr/lib/modules lib/
	rm -r all
	make_bootable "${@:3}"
}

# The host's programs are of no use to an ARM guest. Its root has the libraries that tools/cross
# builds against, and the tools that tools/bench needs.
fetch_arm() {
	local libraries
	mapfile -t libraries < <(awk '$1 == "build"' "$here/../../tools/packages.txt" | grep -o 'lib[^ ]*')
	"$unpack_debs" . armhf bookworm "${libraries[@]}" libatomic1 libc-bin bash dash coreutils \
		findutils grep util-linux mount kmod busybox-static fio cryptsetup-bin f2fs-tools
	mkdir -p ctl dev kernel mnt proc run sys tmp
	(cd kernel && fetch_kernel13 armhf armmp ../bin/busybox)
}

# make_bootable [BUSYBOX]: makes vmlinuz and initrd from the boot and lib/modules in the current directory.
make_bootable() {
	local version module name
	version=$(basename lib/modules/*)
	depmod -b . "$version"
	mv "boot/vmlinuz-$version" vmlinuz

	# An initramfs that mounts the host root over 9p and hands over to guest-init.sh.
	mkdir -p initramfs/{bin,host,modules}
	cp "${1-$(command -v busybox)}" initramfs/bin/
	modprobe -d "$PWD" -S "$version" --show-depends -a virtio_pci 9pnet_virtio 9p |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
		while read -r module; do
			name=$(basename "$module" .xz)
			xz -dcf "$module" >"initramfs/modules/$name"
			echo "/modules/$name"
		done >initramfs/order
	cat >initramfs/init <<-'END'
		#!/bin/busybox sh
		set -e
		for m in $(busybox cat /order); do busybox insmod "$m"; done
		busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose root /host
		[ -e "/host$TB_CTL/init" ] || busybox mount -t 9p -o trans=virtio job "/host$TB_CTL"
		exec busybox switch_root /host "$TB_CTL/init"
	END
	chmod +x initramfs/init
	(cd initramfs && find . | cpio --quiet -o -H newc) >initrd
	rm -r initramfs
}

fetch_mmc() {
	apt-get -qq -o APT::Sandbox::User=root download mmc-utils
	unpack . .
	rm ./*.deb
}

fetch_qemu() {
	"$unpack_debs" . amd64 trixie-backports qemu-system-x86 # it emulates RPMB
}

setup "$@"
need busybox cpio depmod modprobe xz
fs=local,security_model=none,multidevs=remap
mmc_root='' guest_root=/ guest_ctl=$ctl console=ttyS0
if ((arm)); then
	((!emmc && !tpm)) || die "the ARM guest has no MMC and no TPM"
	need qemu-system-arm
	cached arm
	guest_root=$cache/arm guest_ctl=/ctl console=ttyAMA0 kernel_root=/kernel
	echo 'cwd=/ share=/run/share' >>"$ctl/job" # the host's paths mean nothing there
else
	cached "kernel$debian"
	kernel_root=$cache/kernel$debian
fi

if ((arm)); then
	cpu=${cpu:-cortex-a15}
	qemu=(qemu-system-arm -machine 'virt,highmem=off' -virtfs "$fs,mount_tag=job,path=$ctl")
elif ((emmc)); then
	cached qemu
	cached mmc
	mmc_root=$cache/mmc
	root=$cache/qemu
	lib=$root/usr/lib/x86_64-linux-gnu
	truncate -s 66M "$run/emmc.img" # 64 MiB of user area and 2 MiB of RPMB
	qemu=(env "QEMU_MODULE_DIR=$lib/qemu" "$lib/ld-linux-x86-64.so.2" --library-path "$lib"
		"$root/usr/bin/qemu-system-x86_64" -L "$root/usr/share/qemu" -L "$root/usr/share/seabios"
		-drive "if=none,id=e,format=raw,file=$run/emmc.img"
		-device sdhci-pci -device 'emmc,drive=e,rpmb-partition-size=2097152')
else
	need qemu-system-x86_64
	qemu=(qemu-system-x86_64)
fi
if ((tpm)); then
	need swtpm
	swtpm socket --tpm2 --tpmstate "dir=$run" --ctrl "type=unixio,path=$run/tpm" >&2 &
	tpm_pid=$!
	until [[ -S $run/tpm ]]; do
		kill -0 "$tpm_pid" 2>/dev/null || die "swtpm did not start"
		sleep 0.1
	done
	qemu+=(-chardev "socket,id=tpm,path=$run/tpm" -tpmdev 'emulator,id=tpm,chardev=tpm'
		-device 'tpm-tis,tpmdev=tpm')
fi
declare -p kernel_root mmc_root >>"$ctl/job"
((!icount)) || qemu+=(-icount 'shift=0,sleep=off')

kernel=${guest_root%/}$kernel_root
boot "${qemu[@]}" -accel tcg -cpu "${cpu:-max}" -smp "$cpus" -m "$mem" -nodefaults -nic none -no-reboot \
	-display none -serial stdio -kernel "$kernel/vmlinuz" -initrd "$kernel/initrd" \
	-append "console=$console quiet panic=-1 TB_GUEST=qemu TB_CTL=$guest_ctl" \
	-virtfs "$fs,mount_tag=root,path=$guest_root,readonly=on" \
	-virtfs "$fs,mount_tag=ctl,path=$ctl" \
	-virtfs "$fs,mount_tag=share,path=${share//,/,,}"

#!/bin/bash
# Run a script as root in a QEMU guest (software emulation, Debian kernel). See README.md.
set -euo pipefail
usage='qemu.sh [--emmc] [--share DIR] [--timeout SECONDS] [--mem MIB] SCRIPT [ARG...]'
# shellcheck source=common.sh
. "$(dirname "$(realpath "$0")")/common.sh"

# unpack DEB_DIR ROOT
unpack() { local deb; for deb in "$1"/*.deb; do dpkg -x "$deb" "$2"; done; }

# Each fetch_NAME function fills the current (empty) directory.
fetch_kernel() {
	local package version module
	package=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image-/ { print $2 }')
	[[ $package ]] || die "apt does not know linux-image-amd64; run apt-get update"
	version=${package#linux-image-}
	apt-get -qq -o APT::Sandbox::User=root download "$package"
	unpack . .
	rm ./*.deb
	depmod -b . "$version"
	mv "boot/vmlinuz-$version" vmlinuz

	# An initramfs that mounts the host root over 9p and hands over to guest-init.sh.
	mkdir -p initramfs/{bin,host,modules}
	cp "$(command -v busybox)" initramfs/bin/
	modprobe -d "$PWD" -S "$version" --show-depends -a virtio_pci 9pnet_virtio 9p |
		awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
		while read -r module; do
			cp "$module" initramfs/modules/
			echo "/modules/${module##*/}"
		done >initramfs/order
	cat >initramfs/init <<-'END'
		#!/bin/busybox sh
		set -e
		for m in $(busybox cat /order); do busybox insmod "$m"; done
		busybox mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose root /host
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
	"$here/../../tools/unpack-debs" . amd64 trixie-backports qemu-system-x86 # it emulates RPMB
}

# Create $cache/NAME once; an interrupted download leaves no half-filled entry.
cached() {
	mkdir -p "$cache"
	(
		flock 9
		[[ ! -d $cache/$1 ]] || exit 0
		echo "${0##*/}: downloading $1 into $cache" >&2
		trap '(($? == 0)) || unavailable "could not download $1"' EXIT
		rm -rf "$cache/$1.part"
		mkdir "$cache/$1.part"
		cd "$cache/$1.part"
		"fetch_$1" >&2
		mv "$cache/$1.part" "$cache/$1"
	) 9>"$cache/lock"
}

setup "$@"
need busybox cpio depmod modprobe
cached kernel
kernel_root=$cache/kernel mmc_root=''

if ((emmc)); then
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
declare -p kernel_root mmc_root >>"$ctl/job"

fs=local,security_model=none,multidevs=remap
boot "${qemu[@]}" -accel tcg -cpu max -m "$mem" -nodefaults -nic none -no-reboot \
	-display none -serial stdio -kernel "$kernel_root/vmlinuz" -initrd "$kernel_root/initrd" \
	-append "console=ttyS0 quiet panic=-1 TB_GUEST=qemu TB_CTL=$ctl" \
	-virtfs "$fs,mount_tag=root,path=/,readonly=on" \
	-virtfs "$fs,mount_tag=ctl,path=$ctl" \
	-virtfs "$fs,mount_tag=share,path=${share//,/,,}"

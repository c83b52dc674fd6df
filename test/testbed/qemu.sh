#!/bin/bash
# Run a script as root in a QEMU guest (software emulation, Debian kernel). See README.md.
set -euo pipefail
usage='qemu.sh [--debian 13] [--cpus N] [--emmc] [--tpm] [--share DIR] [--timeout SECONDS] [--mem MIB] SCRIPT [ARG...]'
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

fetch_kernel13() {
	"$unpack_debs" all amd64 trixie linux-image-amd64
	mkdir lib
	mv all/boot .
	mv all/usr/lib/modules lib/
	rm -r all
	make_bootable
}

# Makes vmlinuz and initrd from the boot and lib/modules in the current directory.
make_bootable() {
	local version module name
	version=$(basename lib/modules/*)
	depmod -b . "$version"
	mv "boot/vmlinuz-$version" vmlinuz

	# An initramfs that mounts the host root over 9p and hands over to guest-init.sh.
	mkdir -p initramfs/{bin,host,modules}
	cp "$(command -v busybox)" initramfs/bin/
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
cached "kernel$debian"
kernel_root=$cache/kernel$debian mmc_root=''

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

fs=local,security_model=none,multidevs=remap
boot "${qemu[@]}" -accel tcg -cpu max -smp "$cpus" -m "$mem" -nodefaults -nic none -no-reboot \
	-display none -serial stdio -kernel "$kernel_root/vmlinuz" -initrd "$kernel_root/initrd" \
	-append "console=ttyS0 quiet panic=-1 TB_GUEST=qemu TB_CTL=$ctl" \
	-virtfs "$fs,mount_tag=root,path=/,readonly=on" \
	-virtfs "$fs,mount_tag=ctl,path=$ctl" \
	-virtfs "$fs,mount_tag=share,path=${share//,/,,}"

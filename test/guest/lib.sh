# shellcheck shell=bash
# Sourced first by every guest script. Any command that fails ends the test, and is named.
# The script carries on in the guest's /tmp, which is memory; $SHARE is on the host's disk.
set -Eeuo pipefail
trap 'echo "FAILED (status $?) at line $LINENO: $BASH_COMMAND" >&2' ERR

export ROOT=$PWD PATH=$SHARE/bin:$PATH XDG_STATE_HOME=/tmp/state
cd "${WORK:-/tmp}"
printf 'a passphrase for tests' >/tmp/key
KEY=(--key-file /tmp/key)

# A script that calls its devices ${DEV}0, ${DEV}1... serves for both drivers. See ublk.sh.
: "${DRIVER:=nbd}"
# shellcheck disable=SC2034 # the scripts use them
if [[ $DRIVER == nbd ]]; then
	DEV=/dev/nbd SYS=/sys/block/nbd
else
	DEV=/dev/ublkb SYS=/sys/block/ublkb
fi

# disconnect N: takes the device from its daemon.
disconnect() {
	if [[ $DRIVER == nbd ]]; then nbd-client -d "$DEV$1"; else ublk-delete "$1"; fi
}

fail() {
	echo "FAILED at line ${BASH_LINENO[-2]}: $*" >&2
	exit 1
}

skip() {
	echo "$*"
	exit 77
}

# format [OPTION...] BACKING: sb-init with the test key, at its cheapest.
format() {
	sb-init "${KEY[@]}" --pbkdf-memory 8192 --pbkdf-force-iterations 1 "$@"
}

# serve [OPTION...] BACKING DEVICE...
serve() {
	sb-daemon --background "${KEY[@]}" "$@"
}

# exits STATUS COMMAND...
exits() {
	local expected=$1 status=0
	shift
	"$@" || status=$?
	((status == expected)) || fail "'$*' exited with $status, not $expected"
}

# eventually COMMAND...: waits up to a minute for it to succeed.
eventually() {
	local deadline=$((SECONDS + 60))
	until "$@"; do
		((SECONDS < deadline)) || fail "'$*' never succeeded"
		sleep 0.05
	done
}

# noise BYTES FILE
noise() {
	head -c "$1" /dev/urandom >"$2"
}

# check_fs TYPE DEVICE: an unmounted f2fs or ext4 is clean.
check_fs() {
	local options=(-f -n)
	[[ $1 == ext4 ]] || options=(-f --dry-run)
	if ! "fsck.$1" "${options[@]}" "$2" >/tmp/fsck.log 2>&1 || grep -q '\[Fail\]' /tmp/fsck.log; then
		cat /tmp/fsck.log
		fail "fsck.$1 finds fault with $2"
	fi
}

drop_caches() {
	sync
	echo 3 >/proc/sys/vm/drop_caches
}

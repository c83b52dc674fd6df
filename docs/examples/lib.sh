# shellcheck shell=bash
# Shared by the examples, which need no root, and sb-init, sb-daemon, sb-ctl and nbdcopy on PATH.
# They work in a scratch directory that is removed at the end, on MIB mebibytes of random data.
set -euo pipefail
: "${MIB:=128}"
work=$(mktemp -d)
cd "$work"
volume=disk.sb
export disk="nbd+unix:///?socket=$work/socket"

finish() {
	close
	[[ ! -s store.pid ]] || kill "$(<store.pid)"
	rm -rf "$work"
}
trap finish EXIT

head -c 32 /dev/urandom >key
head -c "${MIB}M" /dev/urandom >data

# serve SB-INIT-OPTION...: makes a volume, with a cheap key slot, and serves it as $disk.
serve() {
	close
	rm -f disk.sb counter
	sb-init --key-file key --pbkdf-memory 8192 --pbkdf-force-iterations 1 \
		--counter "file:$work/counter" "$@" "$volume" >log 2>&1 || { cat log >&2 && exit 1; }
	sb-daemon --key-file key --socket socket --background --pid-file daemon.pid "$volume" \
		>log 2>&1 || { cat log >&2 && exit 1; }
}

ctl() { sb-ctl "$@" --key-file key "$volume" >/dev/null; }
close() { [[ ! -S socket ]] || ctl close; }

# timed LABEL COMMAND...: prints the best of three runs, or of $runs.
timed() {
	local start took best=$((1 << 62))
	for _ in $(seq "${runs:-3}"); do
		start=${EPOCHREALTIME/[.,]/}
		"${@:2}"
		took=$((${EPOCHREALTIME/[.,]/} - start))
		best=$((took < best ? took : best))
	done
	printf '%-58s %6d ms\n' "$1" $(((best + 500) / 1000))
}

# holds URI FILE: fails unless the disk starts with that file.
holds() {
	nbdcopy "$1" copy
	cmp -n "$(stat -c %s "$2")" copy "$2"
	rm copy
}

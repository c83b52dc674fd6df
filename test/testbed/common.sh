# shellcheck shell=bash
# Host side shared by uml.sh and qemu.sh (sourced). See README.md.
# shellcheck disable=SC2034,SC2154 # the callers set usage and read the options
PATH=$PATH:/usr/sbin:/sbin
here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
unpack_debs=$here/../../tools/unpack-debs
cache=${XDG_CACHE_HOME:-$HOME/.cache}/strongbox-testbed
share='' limit=300 mem=1024 debian='' cpus=1 cpu='' arm=0 icount=0 emmc=0 tpm=0 guest_pid='' tpm_pid=''

die() { echo "${0##*/}: $*" >&2; exit 125; }
unavailable() { echo "${0##*/}: $*" >&2; exit 126; }
need() { local c; for c; do command -v "$c" >/dev/null || unavailable "$c is not installed"; done; }

cleanup() {
	local pid
	for pid in $guest_pid $tpm_pid; do kill "$pid" 2>/dev/null || :; wait "$pid" || :; done
	rm -rf "$run"
}

# Create $cache/NAME once, by running fetch_NAME in it. An interrupted download leaves no entry.
cached() {
	[[ ! -d $cache/$1 ]] || return 0
	mkdir -p "$cache"
	(
		flock 9
		[[ ! -d $cache/$1 ]] || exit 0
		echo "${0##*/}: downloading $1 into $cache" >&2
		trap '(($? == 0)) || unavailable "could not download $1"' EXIT
		rm -rf "$cache/$1.part"
		mkdir "$cache/$1.part"
		cd "$cache/$1.part" || exit
		"fetch_$1" >&2
		mv "$cache/$1.part" "$cache/$1"
	) 9>"$cache/$1.lock"
}

# Parse the command line and fill $ctl, the private directory through which
# the guest receives its job and returns output and exit status.
setup() {
	while [[ ${1-} == -* ]]; do
		case $1 in
		--share | --timeout | --mem | --debian | --cpus | --cpu) (($# > 1)) || die "$1 needs a value" ;;&
		--share) share=$2; shift 2 ;;
		--timeout) limit=$2; shift 2 ;;
		--mem) mem=$2; shift 2 ;;
		--debian) debian=$2; shift 2 ;;
		--cpus) cpus=$2; shift 2 ;;
		--cpu) cpu=$2; shift 2 ;;
		--arm) arm=1; shift ;;
		--icount) icount=1; shift ;;
		--tpm) tpm=1; shift ;;
		--emmc) emmc=1; shift ;;
		*) die "usage: $usage" ;;
		esac
	done
	(($#)) || die "usage: $usage"
	[[ -f $1 ]] || die "no such script: $1"
	local number
	for number in "$limit" "$mem" "$cpus"; do
		[[ $number =~ ^[1-9][0-9]*$ ]] || die "--timeout, --mem and --cpus take positive integers"
	done
	[[ -z $debian || $debian == 13 ]] || die "--debian takes 13; without it, the kernel is the host release's"
	[[ -z $share || -d $share ]] || die "no such directory: $share"

	[[ $(uname -m) == x86_64 ]] || unavailable "the guests need an x86-64 host"

	run=$(mktemp -d)
	trap cleanup EXIT
	trap 'exit 130' INT
	trap 'exit 143' TERM
	ctl=$run/ctl
	mkdir "$ctl" "$run/share"
	share=$(realpath "${share:-$run/share}")
	install -m 755 "$here/guest-init.sh" "$ctl/init"
	cp "$1" "$ctl/script"
	shift
	local args=("$@") cwd=$PWD
	declare -p args cwd share >"$ctl/job"
	: >"$ctl/output"
}

# Run the guest (the arguments), stream the script's output, exit with its status.
boot() {
	local rc=0
	timeout -k 5 "$limit" "$@" </dev/null >"$run/console" 2>&1 &
	guest_pid=$!
	tail -c +1 -s 0.1 -f --pid="$guest_pid" "$ctl/output" &
	local tail_pid=$!
	wait "$guest_pid" || rc=$?
	guest_pid=''
	wait "$tail_pid" || :
	[[ -z ${CONSOLE_LOG-} ]] || cp "$run/console" "$CONSOLE_LOG"
	[[ ! -s $ctl/status ]] || exit "$(<"$ctl/status")"
	tail -n 25 "$run/console" >&2
	if ((rc == 124 || rc == 137)); then
		echo "${0##*/}: timed out after $limit s" >&2
		exit 124
	fi
	die "the guest stopped before the script finished"
}

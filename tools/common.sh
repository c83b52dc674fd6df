# shellcheck shell=bash
# What the shell tools share.

# The distribution's Python, which sees its python3-* packages; the first on PATH may not.
PYTHON=${PYTHON:-/usr/bin/python3}
PATH=$PATH:/usr/sbin:/sbin

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

# Answers --help with the comment at the top of the tool, and refuses any other argument.
usage() {
	[[ $1 == --help || $1 == -h ]] || die "unknown argument '$1'; try --help"
	sed -n '2,/^[^#]/s/^# \?//p' "$0"
	exit 0
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# packages_for PURPOSE...: prints what tools/packages.txt lists, one package to a line.
packages_for() {
	awk -v wanted=" $* " 'index(wanted, " " $1 " ") { for (i = 2; i <= NF; i++) print $i }' \
		"$(dirname "${BASH_SOURCE[0]}")/packages.txt"
}

# missing_packages PURPOSE...: prints those that are not installed, and that apt could install.
missing_packages() {
	local package installed
	installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n')
	packages_for "$@" | while read -r package; do
		if grep -qxF "installed ${package#\?}" <<<"$installed"; then
			continue
		elif [[ $package != \?* || $(apt-cache policy "${package#\?}") == *' Packages'* ]]; then
			echo "${package#\?}"
		fi
	done
}

# install_packages PURPOSE...: needs root, or sudo, only if something is missing.
install_packages() {
	local missing
	if ! command -v apt-get >/dev/null; then
		echo "${0##*/}: no apt-get here; assuming the equivalents of tools/packages.txt" >&2
		return
	fi
	[[ $(missing_packages "$@") ]] || return 0
	((EUID == 0)) || command -v sudo >/dev/null ||
		die "there is no sudo; as root, install: $(missing_packages "$@" | xargs)"
	# One broken third-party source fails the update, and need not stop the install.
	as_root apt-get -qq update || :
	mapfile -t missing < <(missing_packages "$@")
	echo "Installing ${missing[*]}"
	as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get -qq install -y --no-install-recommends "${missing[@]}" >/dev/null
}

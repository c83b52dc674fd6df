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

#!/bin/bash
# Give the few sensitive files a region with many rounds, and spare the bulk its cost.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

small=$(((MIB + 15) / 16))
head -c "${small}M" /dev/urandom >secrets
cat data secrets >both

round_trip() {
	while (($#)); do
		nbdcopy --flush "$1" "$2"
		nbdcopy "$2" null:
		shift 2
	done
}

echo "Write and read $MIB MiB of bulk and $small MiB of secrets:"
for cipher in chacha20 freestyle-secure; do
	serve --size "$((MIB + small))M" --cipher $cipher
	timed "all under $cipher" round_trip both "$disk"
done

serve --strategy selective --cipher chacha20,freestyle-secure --size "${MIB}M,${small}M"
bulk="nbd+unix:///chacha20?socket=$work/socket"
vault="nbd+unix:///freestyle-secure?socket=$work/socket"
timed "bulk under chacha20, secrets under freestyle-secure" \
	round_trip data "$bulk" secrets "$vault"
holds "$bulk" data
holds "$vault" secrets

#!/bin/bash
# As the battery drains, write under cheaper ciphers; back on mains power, re-cipher everything.
# shellcheck source=lib.sh
. "$(dirname "$0")/lib.sh"

meter=/sys/class/powercap/intel-rapl:0
if [[ -r $meter/energy_uj ]]; then
	echo "Energy is the processor's own count (RAPL), for the whole package."
	unit=mJ wrap=$(($(<$meter/max_energy_range_uj) / 1000))
	used() { echo $(($(<$meter/energy_uj) / 1000)); }
else
	echo "No energy meter is readable here: the daemon's CPU time stands in for energy."
	unit='ms of CPU' wrap=$((1 << 62))
	used() {
		awk -v hz="$(getconf CLK_TCK)" '{ printf "%d", ($14 + $15) * 1000 / hz }' \
			"/proc/$(<daemon.pid)/stat"
	}
fi

metered() {
	local before
	before=$(used)
	"${@:2}"
	printf '%-58s %6d %s\n' "$1" $((($(used) - before + wrap) % wrap)) "$unit"
}

chores() {
	for _ in 1 2 3 4; do
		nbdcopy --flush data "$disk"
		nbdcopy "$disk" null:
	done
}

serve --size "${MIB}M" --cipher freestyle-balanced
nbdcopy data "$disk"
for cipher in freestyle-balanced chacha20 chacha8; do
	ctl cipher set $cipher
	metered "write and read $MIB MiB four times under $cipher" chores
done

ctl cipher set freestyle-balanced
metered "convert it all back to freestyle-balanced" ctl cipher convert
holds "$disk" data

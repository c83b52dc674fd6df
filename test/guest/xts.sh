#!/bin/bash
# XTS in extended requests, through a real kernel's AF_ALG.
. test/guest/lib.sh

[[ -x $SHARE/bin/test-crypto-xts ]] || skip "test-crypto-xts was not built"
modprobe -a algif_skcipher ecb
test-crypto-xts 2>&1 | tee report
exits 1 grep -q SKIPPED report

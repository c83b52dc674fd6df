# Whatever links this finds the simulator behind every rpmb: counter.
add_library(sb_test_rpmb STATIC rpmb_sim.c)
target_link_libraries(sb_test_rpmb PUBLIC sb_counter PkgConfig::openssl)
target_link_options(sb_test_rpmb INTERFACE LINKER:--wrap=sb_mmc_open,--wrap=sb_mmc_exchange)

add_library(sb_test_counter STATIC contract.c)
target_link_libraries(sb_test_counter PUBLIC sb_counter sb_test_host)

sb_test(counter-specs SOURCES specs.c LIBRARIES sb_test_counter)
sb_test(counter-file SOURCES file.c LIBRARIES sb_test_counter WRAP fdatasync sb_pwrite_all)
sb_test(counter-rpmb SOURCES rpmb.c LIBRARIES sb_test_counter sb_test_rpmb LABELS concurrent)
if(SB_TPM)
  sb_test(counter-tpm SOURCES tpm.c LIBRARIES sb_test_counter PkgConfig::sodium PkgConfig::tss2
          WRAP Esys_NV_Write Tss2_TctiLdr_Initialize sb_sleep_ms sb_lock_name)
endif()
sb_fuzzer(rpmb SOURCES fuzz_rpmb.c LIBRARIES sb_test_rpmb)

add_library(nbd_ram STATIC ram.c)
target_link_libraries(nbd_ram PUBLIC sb_device)
add_library(nbd_harness STATIC harness.c)
target_link_libraries(nbd_harness PUBLIC nbd_ram PkgConfig::nbd PkgConfig::cmocka)

sb_test(nbd-handshake SOURCES handshake.c LIBRARIES nbd_harness)
sb_test(nbd-commands SOURCES commands.c LIBRARIES nbd_harness)
sb_test(nbd-faults SOURCES faults.c LIBRARIES nbd_harness WRAP sendmsg __sendmsg64)
sb_test(nbd-load SOURCES load.c LIBRARIES nbd_harness LABELS concurrent)

sb_fuzzer(nbd-handshake SOURCES fuzz_handshake.c fuzz.c LIBRARIES nbd_ram)
sb_fuzzer(nbd-requests SOURCES fuzz_requests.c fuzz.c LIBRARIES nbd_ram)

add_executable(nbd-ram-device ram_device.c)
target_link_libraries(nbd-ram-device PRIVATE nbd_ram)

sb_test(ublk-requests SOURCES requests.c LIBRARIES sb_ublk nbd_ram LABELS concurrent)
sb_test(ublk-confinement SOURCES confinement.c LIBRARIES sb_cmd_daemon PkgConfig::uring)

add_executable(ublk-delete delete.c)
target_link_libraries(ublk-delete PRIVATE sb_ublk)

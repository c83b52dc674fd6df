add_library(sb_ublk STATIC control.c device.c guard.c number.c queue.c request.c ring.c workers.c)
target_link_libraries(sb_ublk PUBLIC sb_kernel PRIVATE PkgConfig::seccomp PkgConfig::uring)

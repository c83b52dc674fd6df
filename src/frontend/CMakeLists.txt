add_library(sb_kernel STATIC kernel/isolated.c kernel/monitor.c kernel/node.c kernel/openers.c)
target_link_libraries(sb_kernel PUBLIC sb_base)

add_subdirectory(nbd)
add_subdirectory(nbd_kernel)
add_subdirectory(ublk)

add_library(sb_device STATIC device.c)
target_link_libraries(sb_device PUBLIC sb_nbd_kernel sb_ublk)

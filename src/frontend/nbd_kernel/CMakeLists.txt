add_library(sb_nbd_kernel STATIC device.c ioctl.c label.c netlink.c)
target_link_libraries(sb_nbd_kernel PUBLIC sb_kernel sb_nbd PRIVATE PkgConfig::netlink)

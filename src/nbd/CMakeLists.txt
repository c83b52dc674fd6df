add_library(sb_nbd STATIC
  command.c connection.c handshake.c input.c keeper.c linger.c output.c pool.c request.c server.c
  worker.c device.c errand.c ioctl.c netlink.c node.c openers.c warden.c)
target_link_libraries(sb_nbd PUBLIC sb_base PRIVATE PkgConfig::netlink)

add_library(sb_store STATIC file.c nbd.c nbd_connect.c store.c)
target_link_libraries(sb_store PUBLIC sb_base PRIVATE PkgConfig::nbd PkgConfig::sodium)

add_library(sb_counter STATIC counter.c file.c none.c)
target_link_libraries(sb_counter PUBLIC sb_base PRIVATE PkgConfig::sodium)

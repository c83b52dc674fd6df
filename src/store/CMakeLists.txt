add_library(sb_store STATIC file.c store.c)
target_link_libraries(sb_store PUBLIC sb_base)

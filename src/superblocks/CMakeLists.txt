add_library(sb_superblocks STATIC headers.c lapses.c log.c records.c tail.c)
target_link_libraries(sb_superblocks PUBLIC sb_format sb_store)

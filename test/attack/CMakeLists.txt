add_library(sb_test_victim STATIC victim.c)
target_link_libraries(sb_test_victim PUBLIC sb_test_support sb_test_host)

sb_test(attack-store SOURCES store.c LIBRARIES sb_test_victim)
sb_test(attack-counter SOURCES counter.c LIBRARIES sb_test_victim)
sb_test(attack-rpmb SOURCES rpmb.c LIBRARIES sb_test_victim sb_test_rpmb LABELS concurrent)

sb_test(volume-placement SOURCES placement_test.c LIBRARIES sb_volume)
sb_test(volume-header SOURCES header_test.c LIBRARIES sb_test_support)
sb_test(volume-io SOURCES io_test.c LIBRARIES sb_test_support LABELS concurrent)
sb_test(volume-strategy SOURCES strategy_test.c LIBRARIES sb_test_support LABELS concurrent)

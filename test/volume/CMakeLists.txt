sb_test(volume-io SOURCES io_test.c LIBRARIES sb_test_support sb_volume LABELS concurrent)

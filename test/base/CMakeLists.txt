sb_test(base-text SOURCES text_test.c LIBRARIES sb_base)

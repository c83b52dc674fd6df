sb_test(api SOURCES api.c LIBRARIES strongbox Threads::Threads LABELS concurrent)

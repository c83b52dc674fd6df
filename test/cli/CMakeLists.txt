sb_fuzzer(control SOURCES fuzz_control.c LIBRARIES sb_cmd_daemon sb_cmd_ctl)
sb_test(cli-listener SOURCES listener.c LIBRARIES sb_cmd_daemon sb_test_host LABELS concurrent)

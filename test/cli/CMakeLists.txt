sb_fuzzer(control SOURCES fuzz_control.c LIBRARIES sb_cmd_daemon sb_cmd_ctl)

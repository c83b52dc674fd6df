/*
 * A thread that waits for an attached device cannot be killed, and while it lives, so do the
 * daemon's descriptors. If the daemon is killed then, its socket stays open with nobody to read it:
 * the kernel waits for ever, and the volume stays locked. So whatever may wait for the device is an
 * isolated call, which runs on a thread that holds none of those descriptors.
 */
#pragma once

/*
 * Waits for `run`, and returns its result. `run` may use only descriptors that it opens itself, and
 * so must not log. Before Linux 5.9, or with no thread to be had, it runs without this protection.
 */
int sb_run_isolated(int (*run)(const void *argument), const void *argument);

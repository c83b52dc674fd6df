/* Monotonic time, and threads that wait by it. */
#pragma once

#include <pthread.h>
#include <signal.h>
#include <stdint.h>

uint64_t sb_now_ns(void);
uint64_t sb_now_ms(void);
void sb_sleep_ms(unsigned milliseconds);

/* Initialises a condition variable for sb_cond_wait_until(). */
void sb_cond_init(pthread_cond_t *cond);

/* Waits for a signal, or until sb_now_ms() reaches `deadline`. */
void sb_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *mutex, uint64_t deadline);

/* Blocks every signal in this thread, and so in any that it starts. Returns the mask to restore. */
sigset_t sb_block_signals(void);

/*
 * Starts a thread with every signal blocked and a 512 KiB stack, small enough to lock in memory.
 * Returns 0 or a negative errno.
 */
int sb_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/*
 * The same with 192 KiB, for the daemon's dozens of threads that call the volume. The deepest such
 * call seen, with a TPM and a TLS store, took 44 KiB.
 */
int sb_worker_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

/* How many processors this process may run on. */
unsigned sb_processors(void);

/*
 * Counts its own runs in a volume, so that nobody can read the count, change it or set it back.
 *
 *     cc -o library library.c $(pkg-config --cflags --libs strongbox)
 *     head -c 32 /dev/urandom >key
 *     ./library runs.sb <key
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <strongbox/strongbox.h>

static int fail(const char *message)
{
    fprintf(stderr, "%s\n", message);
    return 1;
}

int main(int argc, char **argv)
{
    char key[32];
    if (argc != 2 || fread(key, sizeof(key), 1, stdin) != 1)
        return fail("usage: library VOLUME <KEY");

    /* A random key needs little stretching. For a passphrase, leave the costs at zero. */
    const struct strongbox_format_options options = {
        .struct_size = sizeof(options),
        .size = 1 << 20,
        .pbkdf_memory_kib = 8192,
        .pbkdf_iterations = 1,
    };
    struct strongbox_error error;
    if (access(argv[1], F_OK) != 0 && strongbox_format(argv[1], key, sizeof(key), &options, &error))
        return fail(error.message);

    struct strongbox *volume;
    if (strongbox_open(&volume, argv[1], key, sizeof(key), NULL, &error))
        return fail(error.message);

    uint64_t runs = 0;
    int rc = strongbox_read(volume, &runs, sizeof(runs), 0);
    runs++;
    if (rc == 0)
        rc = strongbox_write(volume, &runs, sizeof(runs), 0);

    if (strongbox_close(volume, &error))
        return fail(error.message);
    if (rc != 0)
        return fail(strerror(-rc));
    printf("run %" PRIu64 "\n", runs);
    return 0;
}

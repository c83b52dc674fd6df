#include "crypto/keys/memory.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

/* The two versions of control groups keep the same facts under different names. */
static const struct hierarchy {
    const char *marker; /* precedes the group's path in /proc/self/cgroup */
    const char *mount;
    const char *limit, *usage, *swap_limit;
    const char *active_cache, *inactive_cache;
} hierarchies[] = {
    {"::", "/sys/fs/cgroup", "memory.max", "memory.current", "memory.swap.max", "active_file ",
     "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
     "memory.memsw.limit_in_bytes", "total_active_file ", "total_inactive_file "},
};

static FILE *open_in(const char *directory, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof(path), "%s/%s", directory, name);
    return length > 0 && (size_t)length < sizeof(path) ? fopen(path, "re") : NULL;
}

/* The number on the line that starts with `prefix`; `otherwise` if there is none, or it is "max".
 */
static uint64_t read_number(const char *directory, const char *name, const char *prefix,
                            uint64_t otherwise)
{
    FILE *file = open_in(directory, name);
    if (!file)
        return otherwise;
    uint64_t number = otherwise;
    char line[128];
    while (fgets(line, sizeof(line), file)) {
        if (strncmp(line, prefix, strlen(prefix)) != 0)
            continue;
        char *end = NULL;
        uint64_t value = strtoull(line + strlen(prefix), &end, 10);
        if (end != line + strlen(prefix))
            number = value;
        break;
    }
    (void)fclose(file);
    return number;
}

static void apply_group(struct sb_memory *memory, const struct hierarchy *names, const char *group)
{
    uint64_t swap = read_number(group, names->swap_limit, "", UINT64_MAX);
    memory->swap = SB_MIN(memory->swap, swap);

    uint64_t limit = read_number(group, names->limit, "", UINT64_MAX);
    if (limit == UINT64_MAX)
        return;
    /* The page cache counts as used, but gives way. */
    uint64_t used = read_number(group, names->usage, "", 0);
    uint64_t cache = read_number(group, "memory.stat", names->active_cache, 0) +
                     read_number(group, "memory.stat", names->inactive_cache, 0);
    used -= SB_MIN(used, cache);
    memory->available = SB_MIN(memory->available, limit - SB_MIN(limit, used));
}

static void apply_ancestors(struct sb_memory *memory, const struct hierarchy *names,
                            const char *root, char *path)
{
    path[strcspn(path, "\n")] = '\0';
    for (;;) {
        char group[PATH_MAX];
        int length = snprintf(group, sizeof(group), "%s%s%s", root, names->mount, path);
        if (length > 0 && (size_t)length < sizeof(group))
            apply_group(memory, names, group);
        char *slash = strrchr(path, '/');
        if (!slash)
            return;
        *slash = '\0';
    }
}

struct sb_memory sb_memory_left(const char *root)
{
    uint64_t kib = read_number(root, "proc/meminfo", "MemAvailable:", UINT64_MAX);
    struct sb_memory memory = {
        .available = kib == UINT64_MAX ? kib : kib * SB_KIB,
        .swap = read_number(root, "proc/meminfo", "SwapFree:", 0) * SB_KIB,
    };
    FILE *groups = open_in(root, "proc/self/cgroup");
    if (!groups)
        return memory;
    char line[PATH_MAX];
    while (fgets(line, sizeof(line), groups)) {
        char *rest = line + strspn(line, "0123456789");
        for (size_t i = 0; i < SB_COUNT_OF(hierarchies); i++) {
            size_t length = strlen(hierarchies[i].marker);
            if (strncmp(rest, hierarchies[i].marker, length) == 0)
                apply_ancestors(&memory, &hierarchies[i], root, rest + length);
        }
    }
    (void)fclose(groups);
    return memory;
}

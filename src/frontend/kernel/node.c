#include "frontend/kernel/node.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"
#include "frontend/kernel/isolated.h"

bool sb_parse_numbered(const char *text, const char *prefix, unsigned *number)
{
    size_t length = strlen(prefix);
    if (strncmp(text, prefix, length) != 0 || text[length] < '0' || text[length] > '9')
        return false;
    char *end = NULL;
    unsigned long long value = strtoull(text + length, &end, 10);
    *number = (unsigned)value;
    return value <= INT_MAX && (*end == '\0' || strcmp(end, "\n") == 0);
}

int sb_node_open_attribute(const struct sb_node *node, const char *name, int flags)
{
    char path[128];
    snprintf(path, sizeof(path), "/sys/block/%s/%s", node->name, name);
    return open(path, flags | O_CLOEXEC);
}

void sb_node_read_attribute(const struct sb_node *node, const char *name, char *text, size_t size)
{
    SB_AUTO_CLOSE int fd = sb_node_open_attribute(node, name, O_RDONLY);
    ssize_t length = fd < 0 ? 0 : read(fd, text, size - 1);
    text[SB_MAX(length, 0)] = '\0';
}

bool sb_node_is_up(const struct sb_node *node)
{
    char sectors[32];
    sb_node_read_attribute(node, "size", sectors, sizeof(sectors));
    return sectors[0] > '0';
}

struct setting {
    const struct sb_node *node;
    const char *name, *text;
};

static int write_setting(const void *argument)
{
    const struct setting *setting = argument;
    SB_AUTO_CLOSE int fd = sb_node_open_attribute(setting->node, setting->name, O_WRONLY);
    return fd < 0 || write(fd, setting->text, strlen(setting->text)) < 0 ? -errno : 0;
}

int sb_node_write_attribute(const struct sb_node *node, const char *name, const char *text)
{
    return sb_run_isolated(write_setting, &(struct setting){node, name, text});
}

int sb_node_remove_scheduler(const struct sb_node *node)
{
    char choices[128];
    sb_node_read_attribute(node, "queue/scheduler", choices, sizeof(choices));
    return strstr(choices, "[none]") ? 0 : sb_node_write_attribute(node, "queue/scheduler", "none");
}

static int claim(const void *path)
{
    SB_AUTO_CLOSE int fd = open(path, O_RDONLY | O_EXCL | O_CLOEXEC);
    return fd < 0 ? -errno : 0;
}

int sb_node_try_claim(const struct sb_node *node)
{
    return sb_run_isolated(claim, node->path);
}

static int write_out(const void *path)
{
    /* Nothing narrower reaches partitions, stacked devices and other mount namespaces. */
    sync();
    SB_AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd < 0 || fsync(fd) != 0 ? -errno : 0;
}

int sb_node_sync(const struct sb_node *node)
{
    return sb_run_isolated(write_out, node->path);
}

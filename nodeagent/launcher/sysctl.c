#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "nodeagent/launcher/launcher.h"

static int open_setting(const char *name, int flags)
{
    char path[64];
    snprintf(path, sizeof path, "proc/sys/%s", name);
    return open(path, flags | O_CLOEXEC);
}

unsigned long sysctl_read(const char *name)
{
    char text[24] = "";
    int fd = open_setting(name, O_RDONLY);
    must(fd < 0 ? fd : read(fd, text, sizeof text - 1), "read /proc/sys/%s", name);
    close(fd);
    return strtoul(text, NULL, 10);
}

void sysctl_write(const char *name, unsigned long value)
{
    int fd = open_setting(name, O_WRONLY);
    if (fd < 0 && errno == ENOENT)
        return;
    must(fd < 0 ? fd : dprintf(fd, "%lu", value), "write /proc/sys/%s", name);
    close(fd);
}

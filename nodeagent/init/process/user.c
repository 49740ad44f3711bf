#include "nodeagent/init/process/user.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "nodeagent/init/core/events.h"
#include "nodeagent/wire/frames.h"
#include "nodeagent/wire/launch.h"

#define NO_ID ((id_t)-1)

static id_t parse_id(const char *text)
{
    char *end = NULL;
    unsigned long id = strtoul(text, &end, 10);
    return end != text && !*end && id < LAUNCH_IDS ? id : NO_ID;
}

static void find_account(const char *name, User *user)
{
    FILE *file = fopen("/etc/passwd", "re");
    for (const struct passwd *entry; file && (entry = fgetpwent(file));) {
        if (user->uid != NO_ID ? entry->pw_uid == user->uid : strcmp(entry->pw_name, name) == 0) {
            user->uid = entry->pw_uid;
            user->gid = entry->pw_gid;
            snprintf(user->name, sizeof user->name, "%s", entry->pw_name);
            snprintf(user->home, sizeof user->home, "%s", entry->pw_dir);
            break;
        }
    }
    if (file)
        fclose(file);
}

static bool has_member(const struct group *group, const char *name)
{
    for (char **member = group->gr_mem; *member; member++)
        if (strcmp(*member, name) == 0)
            return true;
    return false;
}

/* A user who names a group has no other. */
static void find_groups(const char *name, User *user)
{
    FILE *file = fopen("/etc/group", "re");
    for (const struct group *entry; file && (entry = fgetgrent(file));) {
        if (name && user->gid == NO_ID && strcmp(entry->gr_name, name) == 0)
            user->gid = entry->gr_gid;
        if (!name && user->group_count < USER_GROUPS && entry->gr_gid < LAUNCH_IDS &&
            has_member(entry, user->name))
            user->groups[user->group_count++] = entry->gr_gid;
    }
    if (file)
        fclose(file);
}

bool user_find(const char *text, User *user)
{
    char *group = must_have(strdup(text));
    char *name = strsep(&group, ":");
    user->uid = user->gid = strcmp(name, "root") == 0 ? 0 : parse_id(name);
    user->group_count = 0;
    snprintf(user->name, sizeof user->name, "%s", user->uid ? name : "root");
    snprintf(user->home, sizeof user->home, "%s", user->uid ? WIRE_WORKSPACE : "/root");
    find_account(name, user);
    if (group)
        user->gid = parse_id(group);
    find_groups(group, user);
    free(name);
    return user->uid < LAUNCH_IDS && user->gid < LAUNCH_IDS;
}

void user_claim_workspace(const User *user)
{
    struct stat status;
    if (user->uid && stat(WIRE_WORKSPACE, &status) == 0 && !status.st_uid &&
        chown(WIRE_WORKSPACE, user->uid, user->gid) < 0)
        perror("torpor: " WIRE_WORKSPACE);
}

bool user_become(const User *user)
{
    for (int capability = 0; user->uid && capability < 64; capability++)
        if (prctl(PR_CAPBSET_DROP, capability) < 0 && errno != EINVAL)
            return false;
    return setgroups(user->group_count, user->groups) == 0 &&
           setresgid(user->gid, user->gid, user->gid) == 0 && setresuid(user->uid, user->uid, user->uid) == 0;
}

/* The users of a sandbox's image, for a child of init. */
#pragma once
#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#define USER_GROUPS 256

typedef struct {
    uid_t uid;
    gid_t gid, groups[USER_GROUPS];
    size_t group_count;
    char name[LOGIN_NAME_MAX], home[PATH_MAX];
} User;

/* For USER or USER:GROUP. A number needs no entry in /etc, and neither does root. */
bool user_find(const char *text, User *user);
/* Gives the user the workspace's top folder, if root has it. */
void user_claim_workspace(const User *user);
/* For good. Any user but root is left with no capability, and no way to get one. False sets errno. */
bool user_become(const User *user);

/* Disks that may hold work which is in no snapshot, and which no runner uses any more. Each keeps its
 * runner's folder, under the name ID-EPOCH-SECONDS, until it is discarded or its time is up. Calls that take
 * an error yield. */
#pragma once
#include "nodeagent/agent/node/node.h"

/* Blocks. Finds the disks that earlier agents have set aside. */
gboolean set_aside_load(Node *node, GError **error);
/* Deletes the expired ones, for the life of the process. */
void set_aside_start(Node *node);

/* Takes a runner's folder away. Its disk must be on no device. */
gboolean set_aside_folder(Node *node, const char *folder, const Stored__Assignment *assignment,
                          const char *reason, GError **error);

Cluster__SetAsideList *set_aside_list(const Node *node, const Cluster__ListSetAsideRequest *request,
                                      Arena *arena);
/* The folder of that disk, to be freed. ERR_NOT_FOUND if there is none. It does not yield. */
char *set_aside_find(const Node *node, const char *name, GError **error);

gboolean set_aside_discard(Node *node, const char *name, GError **error);
/* Discards the disk of that instance, if it is there. */
gboolean set_aside_discard_instance(Node *node, const Cluster__Instance *instance, GError **error);

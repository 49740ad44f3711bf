/* Converts to JSON the messages that more than one command shows. Each function is defined with the
 * commands of its subject. */
#pragma once
#include "common/base/json.h"
#include "torpor/v1/api.pb-c.h"

/* Returns NULL if `load` is NULL. */
json_t *describe_load(const Api__Load *load);
json_t *describe_node(const Api__Node *node);
json_t *describe_rollout(const Api__Rollout *rollout);
json_t *describe_audit_event(const Api__AuditEvent *event);

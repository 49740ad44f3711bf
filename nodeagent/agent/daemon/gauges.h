/* A node's health and metrics, with those of its bridge, which can open no port of its own. */
#pragma once
#include "nodeagent/agent/node/node.h"

gboolean node_gauges_serve(Node *node, GError **error);

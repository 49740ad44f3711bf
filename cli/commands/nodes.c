#include "cli/commands/commands.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"

static json_t *describe(const Api__Node *node)
{
    return json_pack("{ss ss ss ss ss sI sI sI sI}", "name", node->name, "state",
                     enum_word(&api__node_state__descriptor, node->state), "address", node->address, "pool",
                     node->pool, "region", node->region, "cpus", (json_int_t)node->cpus, "memory_bytes",
                     (json_int_t)node->memory_bytes, "runners", (json_int_t)node->runners, "max_runners",
                     (json_int_t)node->max_runners);
}

static gboolean list(Cli *cli, GError **error)
{
    Api__ListNodesRequest request = API__LIST_NODES_REQUEST__INIT;
    g_autoptr(Table) table = table_new(cli, "name state runners cpus memory_bytes pool address");
    do {
        const Api__ListNodesResponse *page = client_call(cli, "ListNodes", &request, error);
        if (!page)
            return FALSE;
        for (size_t i = 0; i < page->n_nodes; i++)
            table_add(table, describe(page->nodes[i]));
        request.page_token = page->next_page_token;
    } while (*request.page_token);
    return table_print(table);
}

const Command node_commands[] = {
    { "node list", "", 0, 0, "List nodes", list },
    { NULL },
};

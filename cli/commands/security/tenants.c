/* The commands for tenants. */
#include "cli/commands/shared/commands.h"
#include "cli/commands/shared/describe.h"
#include "cli/shell/client.h"
#include "cli/shell/output.h"
#include "common/config/yaml.h"

/* A limit that is not set is null, since zero allows nothing. */
static json_t *describe_limit(gboolean is_set, uint64_t limit)
{
    return is_set ? json_integer((json_int_t)limit) : json_null();
}

static json_t *describe_load_limit(const Api__LoadLimit *limit)
{
    if (!limit)
        return NULL;
    return json_pack("{so so so so}", "runners", describe_limit(limit->runners_limit_case, limit->runners),
                     "cpu", limit->cpu_limit_case ? json_real(limit->cpu) : json_null(), "memory_bytes",
                     describe_limit(limit->memory_limit_case, limit->memory_bytes), "disk_bytes",
                     describe_limit(limit->disk_limit_case, limit->disk_bytes));
}

static json_t *describe_tenant(const Api__Tenant *tenant)
{
    const Api__Quota *quota = tenant->quota ? tenant->quota : &(Api__Quota)API__QUOTA__INIT;
    return json_pack("{ss s{so so* so} so so}", "name", tenant->name, "quota", "runners",
                     describe_limit(quota->runners_limit_case, quota->runners), "awake",
                     describe_load_limit(quota->awake), "calls_per_second",
                     describe_limit(quota->calls_limit_case, quota->calls_per_second), "pools",
                     json_texts(tenant->pools, tenant->n_pools), "regions",
                     json_texts(tenant->regions, tenant->n_regions));
}

static gboolean apply_tenant(Cli *cli, GError **error)
{
    const char *path = cli->operands[0];
    Api__ApplyTenantRequest request = API__APPLY_TENANT_REQUEST__INIT;
    request.tenant =
        yaml_read(cli->arena, &api__tenant__descriptor, g_str_equal(path, "-") ? "/dev/stdin" : path, error);
    const Api__Tenant *tenant = request.tenant ? client_call(cli, "ApplyTenant", &request, error) : NULL;
    if (!tenant)
        return request.tenant && error_is(*error, ERR_INVALID) && fail_in(error, "%s: ", path);
    output_result(cli, describe_tenant(tenant), tenant->name);
    return TRUE;
}

static GPtrArray *fetch_tenants(Cli *cli, GError **error)
{
    Api__ListTenantsRequest request = API__LIST_TENANTS_REQUEST__INIT;
    return client_list(cli, "ListTenants", &request, "tenants", error);
}

static gboolean list_tenants(Cli *cli, GError **error)
{
    g_autoptr(GPtrArray) tenants = fetch_tenants(cli, error);
    g_autoptr(Table) table = table_new(cli, "name pools regions");
    for (guint i = 0; tenants && i < tenants->len; i++)
        table_add(table, describe_tenant(tenants->pdata[i]));
    return tenants && table_print(table);
}

static gboolean show_tenant(Cli *cli, GError **error)
{
    g_autoptr(GPtrArray) tenants = fetch_tenants(cli, error);
    for (guint i = 0; tenants && i < tenants->len; i++) {
        const Api__Tenant *tenant = tenants->pdata[i];
        if (g_str_equal(tenant->name, cli->operands[0])) {
            g_autofree char *text = yaml_format(tenant);
            output_result(cli, describe_tenant(tenant), g_strchomp(text));
            return TRUE;
        }
    }
    return tenants && fail(error, ERR_NOT_FOUND, "there is no tenant \"%s\"; see `torpor tenant list`",
                           cli->operands[0]);
}

const Command tenant_commands[] = {
    { .name = "tenant apply",
      .operands = "FILE",
      .least = 1,
      .most = 1,
      .summary = "Set a tenant's quota, pools and regions, from YAML",
      .run = apply_tenant },
    { .name = "tenant list", .operands = "", .summary = "List tenants", .run = list_tenants },
    { .name = "tenant show",
      .operands = "NAME",
      .least = 1,
      .most = 1,
      .summary = "Print a tenant's settings",
      .run = show_tenant },
    { NULL },
};

/* The doctor's checks, by subject. Those that call a service yield. */
#pragma once
#include "cli/doctor/report.h"
#include "torpor/config/v1/config.pb-c.h"

/* What a node needs of its host. */
void check_kernel(Report *report);
/* Zero runners stands for the agent's default. */
void check_allowances(Report *report, uint32_t max_runners);
void check_programs(Report *report);
/* The state folder need not exist yet. A floor of zero is the agent's default. */
void check_folders(Report *report, const char *state_dir, uint64_t floor_bytes);

void check_etcd_program(Report *report);
/* Returns whether a connection can be tried with them. */
gboolean check_certificates(Report *report, const Config__Tls *tls);

void check_scheduler_services(Report *report, const Config__Scheduler *config);
void check_node_services(Report *report, const Config__Node *config);
/* `environment_file` is the units', and need not exist. */
void check_store(Report *report, const char *url, const char *environment_file);
/* With the CLI's own config. */
void check_api(Report *report, Cli *cli);

/* The checks of `torpor doctor`, by subject. The checks that call a service yield. */
#pragma once
#include "cli/doctor/report.h"
#include "torpor/config/v1/config.pb-c.h"

/* Checks the kernel features that a node needs. */
void doctor_check_kernel(Report *report);
/* A `max_runners` of zero stands for the node agent's default. */
void doctor_check_kernel_limits(Report *report, uint32_t max_runners);
void doctor_check_programs(Report *report);
/* The state folder need not exist yet. A `floor_bytes` of zero stands for the node agent's default. */
void doctor_check_folders(Report *report, const char *state_dir, uint64_t floor_bytes);

void doctor_check_etcd_program(Report *report);
/* Returns whether the certificates are good enough to try a connection with. */
gboolean doctor_check_certificates(Report *report, const Config__Tls *tls);

void doctor_check_scheduler_services(Report *report, const Config__Scheduler *config);
void doctor_check_node_services(Report *report, const Config__Node *config);
/* `environment_file` is the one that the systemd units read. It need not exist. */
void doctor_check_store(Report *report, const char *url, const char *environment_file);
/* Calls the API with the CLI's own config. */
void doctor_check_api(Report *report, Cli *cli);

/* Every reason that an error can carry. A reason tells apart failures that share a gRPC status code, so that
 * no program has to read a message. It travels in the trailer "torpor-reason".
 *
 * These values are part of the API: add to them, but never change one. A value has only the characters a-z,
 * 0-9 and '_', and at most LIMIT_ERROR_REASON_BYTES of them. */
#pragma once

#define LIMIT_ERROR_REASON_BYTES 63

/* RESOURCE_EXHAUSTED: the tenant has made too many calls this second. The call had no effect, and the same
 * call succeeds after a pause. */
#define REASON_RATE_LIMITED "rate_limited"
/* NOT_FOUND: the runner with the requested id was deleted, and a newer runner has its name. */
#define REASON_RUNNER_REPLACED "runner_replaced"
/* A runner cannot wake because its tenant is at a quota, so more nodes would not help. */
#define REASON_WAKE_QUOTA "wake_quota"
/* UNAVAILABLE: etcd has reached its size limit. A write may have been made all the same. */
#define REASON_ETCD_FULL "etcd_full"
/* UNAVAILABLE: a server that Torpor called over HTTPS has a certificate that cannot be verified. */
#define REASON_UNTRUSTED_CERTIFICATE "untrusted_certificate"
/* UNAVAILABLE: a daemon cannot listen on its address. This happens only while the daemon starts. */
#define REASON_CANNOT_LISTEN "cannot_listen"

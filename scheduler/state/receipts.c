#include "scheduler/state/receipts.h"

#include "common/loop/coro.h"

/* The receipts of one hour share a lease. */
#define USE_S 3600
#define LEASE_S (USE_S + 24 * 3600)

int64_t receipts_lease(Region *region, GError **error)
{
    if (deadline_passed(region->receipt_lease_deadline)) {
        int64_t deadline = deadline_in(USE_S * 1000L);
        int64_t lease = etcd_lease_grant(region->etcd, LEASE_S, error);
        if (!lease)
            return 0;
        region->receipt_lease = lease;
        region->receipt_lease_deadline = deadline;
    }
    return region->receipt_lease;
}

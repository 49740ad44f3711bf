/* Which key speaks for each node. A name that has never joined with a token has no enrolment, and any
 * certificate that the authority has signed for it will do. */
#pragma once
#include "scheduler/state/context.h"

typedef struct Enrolments Enrolments;

/* Yields until it has them all. It lives as long as the process, and lags etcd by the time of a watch. */
Enrolments *enrolments_follow(Etcd *etcd);
/* Checks that a certificate has the node's enrolled key. TLS has verified the certificate, but perhaps long
 * ago. */
gboolean enrolments_admit(Enrolments *enrolments, const char *node, const char *certificate, GError **error);

/* The rest yield. */

/* Ends any earlier token for the name. Returns the secret, of which only a digest is stored. */
char *enrolment_invite(Etcd *etcd, const char *node, int64_t expire_time_us, gboolean replace,
                       GError **error);
/* Spends the token. ERR_UNAUTHENTICATED unless the secret is that of the name's token, and no other key has
 * used it. */
gboolean enrolment_begin(Etcd *etcd, const char *node, const char *secret, const char *public_key,
                         GError **error);
/* Adds to a transaction the end of the node's enrolment and of its token, if it has them. */
gboolean enrolment_end(Etcd *etcd, Txn *txn, const char *node, GError **error);

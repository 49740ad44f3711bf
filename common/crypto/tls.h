/* Checks the `tls` section of a config. Errors begin with the key that is at fault, from within the section.
 */
#pragma once
#include "common/crypto/pki.h"
#include "torpor/config/v1/config.pb-c.h"

/* Of the first certificate in a file. */
gboolean certificate_load(Certificate *certificate, const char *path, GError **error);
/* The key fits the certificate, which has not expired. Clear `own` after a failure too. */
gboolean tls_check_identity(const Config__Tls *tls, Certificate *own, GError **error);
/* The same, and the authority has signed it. */
gboolean tls_check_member(const Config__Tls *tls, Certificate *own, GError **error);

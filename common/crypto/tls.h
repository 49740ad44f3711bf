/* Checks the `tls` section of a config. Errors begin with the key that is at fault, from within the section.
 */
#pragma once
#include "common/crypto/pki.h"
#include "torpor/config/v1/config.pb-c.h"

/* Reads the first certificate in a file. */
gboolean certificate_load(Certificate *certificate, const char *path, GError **error);
/* Checks that the key fits the certificate, and that the certificate has not expired. `own` must be cleared
 * even after a failure. */
gboolean tls_check_identity(const Config__Tls *tls, Certificate *own, GError **error);
/* Like tls_check_identity(), and also checks that the configured authority has signed the certificate. */
gboolean tls_check_member(const Config__Tls *tls, Certificate *own, GError **error);

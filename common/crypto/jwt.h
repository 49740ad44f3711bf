/* JSON Web Tokens, signed with ES256. */
#pragma once
#include "common/base/json.h"

typedef struct JwtKey JwtKey;

/* A new private key, in DER. */
GBytes *jwt_key_generate(void);
/* The key lives as long as the process. */
JwtKey *jwt_key_load(Binary der, GError **error);
/* The public key, as a JSON Web Key Set. */
char *jwt_key_publish(const JwtKey *key);

/* `type` goes into the header, so that a token of one kind cannot be used as another. Takes ownership of the
 * claims. */
char *jwt_sign(const JwtKey *key, const char *type, json_t *claims);
/* Returns the claims of a token that this key has signed with that type, or NULL. It does not check the times
 * in the claims. */
json_t *jwt_open(const JwtKey *key, const char *type, const char *token);

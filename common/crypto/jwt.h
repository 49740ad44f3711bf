/* JSON Web Tokens, signed with ES256. */
#pragma once
#include "common/base/json.h"

typedef struct JwtKey JwtKey;

/* A new private key, in DER. */
GBytes *jwt_key_generate(void);
/* It lives as long as the process. */
JwtKey *jwt_key_load(Binary der, GError **error);
/* The public key, as a JSON Web Key Set. */
char *jwt_key_publish(const JwtKey *key);

/* `type` goes in the header, and keeps a token of one kind from passing for another. Takes the claims. */
char *jwt_sign(const JwtKey *key, const char *type, json_t *claims);
/* The claims of a token that this key has signed with that type, or NULL. Their times are not looked at. */
json_t *jwt_open(const JwtKey *key, const char *type, const char *token);

/* Warnings about a new key that will be hard to give again. A key's bytes are never changed. */
#pragma once

#include "cmd/common/secret.h"

/* `key` is not empty. A key file that is not text draws no warning: nobody will type it. */
void warn_of_new_key(const struct secret *key, bool from_file);

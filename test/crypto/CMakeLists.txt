sb_test(crypto-keys SOURCES keys.c LIBRARIES sb_crypto PkgConfig::sodium PkgConfig::argon2)
sb_test(crypto-ciphers SOURCES ciphers.c LIBRARIES sb_crypto PkgConfig::sodium)

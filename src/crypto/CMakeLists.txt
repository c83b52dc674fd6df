add_library(sb_crypto STATIC
            cipher.c evp.c keys.c measure.c memory.c stretch.c)
target_link_libraries(sb_crypto PUBLIC sb_base
                      PRIVATE PkgConfig::openssl PkgConfig::sodium PkgConfig::argon2)

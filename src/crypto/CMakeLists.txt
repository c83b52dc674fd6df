add_library(sb_crypto STATIC
            keys/argon2_run.c keys/keys.c keys/memory.c keys/stretch.c
            ciphers/aes.c ciphers/af_alg.c ciphers/chacha.c ciphers/salsa.c ciphers/xts.c
            research/freestyle.c research/hc.c research/rabbit.c research/sosemanuk.c
            engine/engine.c engine/measure.c engine/table.c engine/tagger.c kernels/kernels.c)
target_link_libraries(sb_crypto PUBLIC sb_base
                      PRIVATE PkgConfig::openssl PkgConfig::sodium PkgConfig::argon2)

# Only these files may use optional instructions; kernels.c asks the processor before calling them.
function(kernel file)
  if(SB_SANITIZE MATCHES undefined)
    # These checks make unrolled code take minutes to compile. AddressSanitizer still sees it all.
    list(APPEND ARGN -fno-sanitize=pointer-overflow,object-size,null,alignment)
  endif()
  target_sources(sb_crypto PRIVATE kernels/${file})
  set_source_files_properties(kernels/${file} PROPERTIES COMPILE_OPTIONS "${ARGN}")
endfunction()

include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" SB_X86_64)
check_symbol_exists(__ARM_PCS_VFP "" SB_ARM_HARD_FLOAT)
kernel(chacha_portable.c)
if(SB_X86_64)
  kernel(blake2b_avx2.c -mavx2)
  kernel(chacha_avx2.c -mavx2)
  kernel(chacha_avx512.c -mavx512f)
  kernel(gcm_aesni.c -mavx2 -maes -mpclmul)
  kernel(gcm_vaes.c -mavx2 -maes -mpclmul -mvaes -mvpclmulqdq)
  kernel(poly1305_avx2.c -mavx2)
  kernel(poly1305_ifma.c -mavx512f -mavx512ifma)
elseif(SB_ARM_HARD_FLOAT AND CMAKE_SIZEOF_VOID_P EQUAL 4)
  enable_language(ASM)
  kernel(chacha_flake_neon.S -march=armv7-a -mfpu=neon)
  kernel(chacha_neon.c -march=armv7-a -mfpu=neon)
  target_compile_definitions(sb_crypto PRIVATE SB_OPTIONAL_NEON)
endif()

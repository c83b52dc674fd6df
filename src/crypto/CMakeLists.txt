add_library(sb_crypto STATIC
            argon2_run.c blake2b.c keys.c memory.c stretch.c
            cipher.c engine.c measure.c tagger.c
            aes.c af_alg.c chacha.c freestyle.c hc.c rabbit.c salsa.c sosemanuk.c xts.c
            kernels/kernels.c)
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
  kernel(chacha_avx2.c -mavx2)
  kernel(chacha_avx512.c -mavx512f)
  kernel(poly1305_avx2.c -mavx2)
  kernel(poly1305_ifma.c -mavx512f -mavx512ifma)
elseif(SB_ARM_HARD_FLOAT AND CMAKE_SIZEOF_VOID_P EQUAL 4)
  enable_language(ASM)
  kernel(chacha_flake_neon.S -march=armv7-a -mfpu=neon)
  kernel(chacha_neon.c -march=armv7-a -mfpu=neon)
  target_compile_definitions(sb_crypto PRIVATE SB_OPTIONAL_NEON)
endif()

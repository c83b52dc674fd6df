add_library(sb_volume STATIC
  # The format
  anchor.c header.c keyring.c layout.c page.c record.c
  # The engine
  adopt.c change.c claim.c commit.c discard.c io.c keeper.c patrol.c settle.c span.c span_io.c
  spares.c state.c tree.c work.c
  # A volume's life
  erase.c format.c grow.c life.c open.c rebind.c recover.c release.c signatures.c
  # Verifying and repairing
  inventory.c repair.c scan.c verify.c
  # Cipher strategies
  convert.c panic.c strategy.c)
target_link_libraries(sb_volume PUBLIC sb_crypto sb_counter sb_store sb_base PRIVATE PkgConfig::blkid)

add_compile_options(-Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2)

# A module includes only modules that stand before it in this list.
foreach(module base store counter crypto format superblocks volume admin api nbd cmd)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${module}/CMakeLists.txt)
    add_subdirectory(${module})
  endif()
endforeach()

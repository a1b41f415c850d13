# The Python package. pip builds this through scikit-build-core, which sets SKBUILD.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.SABIModule)

function(allfold_extension name library)
  Python_add_library(allfold${name} MODULE USE_SABI 3.11 WITH_SOABI ${ARGN})
  target_link_libraries(allfold${name} PRIVATE ${library})
  set_target_properties(allfold${name} PROPERTIES OUTPUT_NAME ${name} C_VISIBILITY_PRESET hidden)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS core/*.c)
allfold_extension(_core allfold ${sources})
allfold_extension(_kernels allfold_compiler kernels/kernels.c core/array.c core/device.c
                  core/support.c core/tensor.c)

if(SKBUILD)
  # A wheel holds no symbolic links. An RPATH, unlike a RUNPATH, serves the libraries' own needs too.
  set_property(TARGET allfold allfold_compiler PROPERTY VERSION)
  set_property(TARGET allfold allfold_compiler PROPERTY SOVERSION)
  set(targets allfold allfold_compiler allfold_tool allfold_core allfold_kernels)
  foreach(target ${targets})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "$ORIGIN")
    target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  endforeach()
  install(TARGETS ${targets} RUNTIME_DEPENDENCIES
          PRE_EXCLUDE_REGEXES "^ld-" "^lib(c|m|dl|pthread|rt)\\.so"
          RUNTIME DESTINATION allfold LIBRARY DESTINATION allfold)

  foreach(soname libsodium.so.26 libsodium.so.23)
    find_library(SODIUM_LIBRARY ${soname})
  endforeach()
  if(SODIUM_LIBRARY)
    cmake_path(GET SODIUM_LIBRARY FILENAME soname)
    file(REAL_PATH ${SODIUM_LIBRARY} file)
    install(PROGRAMS ${file} DESTINATION allfold RENAME ${soname})
  else()
    message(WARNING "libsodium was not found: this wheel will need it installed for TCP")
  endif()
endif()

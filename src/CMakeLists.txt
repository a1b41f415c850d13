# The internal headers, for the library itself, the tool and the tests.
add_library(allfold_internal INTERFACE)
target_include_directories(allfold_internal INTERFACE . ${PROJECT_SOURCE_DIR}/include)

set(objects)
function(allfold_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE allfold_internal)
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
  set(objects ${objects} $<TARGET_OBJECTS:${name}> PARENT_SCOPE)
endfunction()

macro(allfold_kernels isa)
  allfold_objects(allfold_${isa} fold/kernel/kernels.c)
  target_compile_definitions(allfold_${isa} PRIVATE AF_ISA=${isa}
                                                    AF_ISA_HEADER="fold/kernel/${isa}.h")
  target_compile_options(allfold_${isa} PRIVATE ${ARGN} -ftree-vectorize)
  # Line tables only: the locations of variables would double the compile time.
  target_compile_options(allfold_${isa} PRIVATE $<$<CONFIG:Debug,RelWithDebInfo>:-g1>)
  if(ALLFOLD_SANITIZE)
    # Checks on each inlined struct and table lookup would take minutes to compile. The accesses to
    # the buffers and the arithmetic are still checked.
    target_compile_options(allfold_${isa} PRIVATE -O1 -fno-sanitize-address-use-after-scope
                           -fno-sanitize=alignment,bool,bounds,null,object-size,pointer-overflow)
  endif()
endmacro()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  allfold_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprfchw)
  allfold_kernels(avx2 -mavx2 -mf16c -mprfchw)
  allfold_kernels(baseline)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  allfold_kernels(neon)
else()
  message(FATAL_ERROR "Allfold runs on x86-64 and AArch64, not on ${CMAKE_SYSTEM_PROCESSOR}")
endif()

# Writes a C file in which each of the files is the string PREFIXNAME_text.
function(allfold_embed output prefix)
  foreach(file ${ARGN})
    cmake_path(GET file STEM name)
    cmake_path(ABSOLUTE_PATH file NORMALIZE)
    file(READ ${file} bytes HEX)
    string(REGEX REPLACE ".." "\\\\x\\0" bytes ${bytes})
    string(APPEND embedded "const char ${prefix}${name}_text[] = \"${bytes}\";\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "@embedded@" @ONLY)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS */*.c)
file(GLOB device_sources CONFIGURE_DEPENDS device/*.inc)
allfold_embed(${CMAKE_CURRENT_BINARY_DIR}/texts.c af_ ${device_sources})
allfold_objects(allfold_common ${sources} ${CMAKE_CURRENT_BINARY_DIR}/texts.c)
target_compile_options(allfold_common PRIVATE -fno-semantic-interposition)
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND TARGET allfold_baseline)
  # GCC would clear a call's structs with `rep stos`, which takes as long to start as memset to end.
  target_compile_options(allfold_common PRIVATE -mstringop-strategy=libcall)
endif()

# Only their headers are used here. The libraries are loaded at run time, by the jobs that need them.
foreach(module pmix ucx)
  string(TOUPPER ${module} name)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${name} QUIET ${module})
  endif()
  if(${name}_FOUND)
    target_compile_definitions(allfold_common PRIVATE HAVE_${name})
    target_include_directories(allfold_common SYSTEM PRIVATE ${${name}_INCLUDE_DIRS})
  else()
    message(STATUS "${module} was not found: the library will refuse what needs it")
  endif()
endforeach()

add_library(allfold SHARED ${objects})
add_library(allfold_static STATIC ${objects})
foreach(library allfold allfold_static)
  add_library(Allfold::${library} ALIAS ${library})
  set_target_properties(${library} PROPERTIES OUTPUT_NAME allfold)
  target_link_libraries(${library} PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
set_target_properties(allfold PROPERTIES VERSION ${PROJECT_VERSION}
                                         SOVERSION ${PROJECT_VERSION_MAJOR})
target_link_options(allfold PRIVATE
                    "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/allfold.map")
# Its crew of threads may outlive any caller.
target_link_options(allfold PRIVATE LINKER:-z,nodelete)

add_subdirectory(compiler)

# The kernel compiler. It reaches the collectives and the threads through allfold.h alone.
set(texts ${CMAKE_CURRENT_BINARY_DIR}/texts.c)
allfold_embed(${texts} "" front/prelude.fold emit/host.h emit/runtime.inc emit/gpu_runtime.inc
              ../device/dialect.inc)

file(GLOB sources CONFIGURE_DEPENDS */*.c)
add_library(allfold_compiler_objects OBJECT ${sources} ${texts})
target_link_libraries(allfold_compiler_objects PUBLIC allfold_internal ${CMAKE_DL_LIBS} m)
set_target_properties(allfold_compiler_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                          C_VISIBILITY_PRESET hidden)

add_library(allfold_compiler SHARED $<TARGET_OBJECTS:allfold_compiler_objects>)
add_library(Allfold::allfold_compiler ALIAS allfold_compiler)
target_link_libraries(allfold_compiler PUBLIC allfold PRIVATE ${CMAKE_DL_LIBS} m)
set_target_properties(allfold_compiler PROPERTIES VERSION ${PROJECT_VERSION}
                      SOVERSION ${PROJECT_VERSION_MAJOR} INSTALL_RPATH "$ORIGIN")
target_link_options(allfold_compiler PRIVATE
                    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/src/allfold.map")

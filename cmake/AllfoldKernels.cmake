# allfold_add_kernels(TARGET FILE [STATIC] [PREFIX text])
#
# Compiles the kernels of NAME.fold or NAME.mlir into TARGET, whose sources include "NAME.h".
function(allfold_add_kernels target file)
  cmake_parse_arguments(PARSE_ARGV 2 given STATIC PREFIX "")
  cmake_path(ABSOLUTE_PATH file NORMALIZE)
  cmake_path(GET file STEM LAST_ONLY name)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}_kernels)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(OUTPUT ${folder}/${name}.c ${folder}/${name}.h
                     COMMAND Allfold::allfold_tool compile ${file} -o ${folder}/${name}.c
                             --prefix=${given_PREFIX} $<$<BOOL:${given_STATIC}>:--static>
                     DEPENDS ${file} Allfold::allfold_tool COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(${target} PRIVATE ${folder}/${name}.c ${folder}/${name}.h)
  target_include_directories(${target} PUBLIC ${folder})
  set_source_files_properties(${folder}/${name}.c TARGET_DIRECTORY ${target} PROPERTIES
                              COMPILE_OPTIONS "-fno-fast-math;-fno-math-errno;-ffp-contract=off")
endfunction()

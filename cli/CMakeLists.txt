# Inputs, expected results and a scalar model of the contract: shared with the tests and benchmarks.
add_library(allfold_workload STATIC reference.c workload.c)
target_include_directories(allfold_workload PUBLIC .)
target_link_libraries(allfold_workload PUBLIC allfold_internal allfold_static m)
set_target_properties(allfold_workload PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_executable(allfold_tool main.c options.c run.c launch.c placement.c info.c bench.c
                            bench_options.c bench_report.c compile.c)
set_target_properties(allfold_tool PROPERTIES OUTPUT_NAME allfold)
target_link_libraries(allfold_tool PRIVATE allfold_compiler_objects allfold_workload)

foreach(module hwloc jansson)
  string(TOUPPER ${module} name)
  if(PKG_CONFIG_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  endif()
  if(${name}_FOUND)
    target_compile_definitions(allfold_tool PRIVATE HAVE_${name})
    target_link_libraries(allfold_tool PRIVATE PkgConfig::${name})
  else()
    message(STATUS "${module} was not found: the tool will refuse what needs it")
  endif()
endforeach()
add_executable(Allfold::allfold_tool ALIAS allfold_tool)

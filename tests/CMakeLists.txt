find_path(CMOCKA_INCLUDE cmocka.h REQUIRED)
find_library(CMOCKA_LIBRARY cmocka REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(test_support STATIC harness.c scenario.c scenario_random.c)
target_include_directories(test_support PUBLIC ${CMOCKA_INCLUDE})
target_link_libraries(test_support PUBLIC allfold_workload ${CMOCKA_LIBRARY} Threads::Threads)

# The labels choose what runs where: see the Makefile.
function(allfold_test name)
  add_executable(test_${name} test_${name}.c)
  target_link_libraries(test_${name} PRIVATE test_support)
  add_test(NAME ${name} COMMAND test_${name})
  set_tests_properties(${name} PROPERTIES LABELS "${ARGN}" TIMEOUT 1800)
endfunction()

allfold_test(kernels)
allfold_test(plans)
allfold_test(routes slow)
allfold_test(settings)
allfold_test(values threads)
allfold_test(shapes threads)
allfold_test(epilogue threads)
allfold_test(arguments threads)
allfold_test(mismatches threads)
allfold_test(requests threads)
allfold_test(messages threads)
allfold_test(comms threads)
allfold_test(teams threads)
allfold_test(faults)
allfold_test(recovery threads)
allfold_test(embedding threads)
allfold_test(surroundings)
allfold_test(seam)
allfold_test(workload)
allfold_test(huge slow)

# Under emulation these are too slow or need seccomp, and the emulator's thread hides a deadlock.
if(NOT CMAKE_CROSSCOMPILING)
  allfold_test(hosts threads)
  allfold_test(joining)
  allfold_test(alloc)
  allfold_test(descriptors)
  allfold_test(deadlocks)
  allfold_test(simulation)
  allfold_test(storm)

  # allfold_variants(NAME ENVIRONMENT LABEL TEST...) runs tests again, on another link.
  function(allfold_variants variant environment label)
    foreach(name ${ARGN})
      add_test(NAME ${name}-${variant} COMMAND test_${name})
      set_tests_properties(${name}-${variant} PROPERTIES ENVIRONMENT "${environment}"
                                                         LABELS "${label}" TIMEOUT 1800)
    endforeach()
  endfunction()
  allfold_variants(hosts TEST_HOSTS=1 threads mismatches requests messages teams recovery
                   embedding)
  allfold_variants(hosts TEST_HOSTS=1 "" values epilogue arguments faults deadlocks)
  # AddressSanitizer's fake stacks would make these several times slower.
  allfold_variants(hosts "TEST_HOSTS=1;ASAN_OPTIONS=detect_stack_use_after_return=0" "" comms seam)
  # For a sanitizer the first two would repeat the code of the tests above, and UCX hooks the allocator.
  if(NOT ALLFOLD_SANITIZE)
    allfold_variants(hosts TEST_HOSTS=1 "" shapes)
    allfold_variants(tcp ALLFOLD_LINK=tcp "" values messages)
    set(ucx_tcp "ALLFOLD_LINK=ucx;UCX_TLS=tcp;UCX_NET_DEVICES=lo")
    allfold_variants(ucx-tcp "${ucx_tcp}" "" values epilogue mismatches requests faults)
    allfold_test(ucx_connection)
    set_tests_properties(ucx_connection PROPERTIES ENVIRONMENT "${ucx_tcp}")
    allfold_variants(ucx-shm "ALLFOLD_LINK=ucx;UCX_TLS=shm;UCX_MM_ERROR_HANDLING=y" ""
                     values epilogue mismatches requests faults)
  endif()

  # Compiled kernels are built with the tests' sanitizers too.
  set(compiler "CC=${CMAKE_C_COMPILER}")
  if(ALLFOLD_SANITIZE)
    string(APPEND compiler " -fno-sanitize-recover=all -fsanitize=${sanitizers}")
  endif()
  foreach(name random_kernels brute_force)
    add_executable(test_${name} compiler/${name}.c)
    target_include_directories(test_${name} PRIVATE .)
    target_link_libraries(test_${name} PRIVATE allfold_compiler_objects test_support)
    add_test(NAME ${name} COMMAND test_${name})
  endforeach()
  set_tests_properties(random_kernels PROPERTIES LABELS threads TIMEOUT 1800
                       ENVIRONMENT "${compiler};XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}")

  foreach(name handshake peer source)
    if("fuzzer-no-link" IN_LIST ALLFOLD_SANITIZE)
      add_executable(fuzz_${name} fuzz/${name}.c)
      target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
      add_library(fuzz_${name} OBJECT fuzz/${name}.c)
    endif()
    target_link_libraries(fuzz_${name} PRIVATE allfold_internal allfold_static)
  endforeach()
  target_link_libraries(fuzz_source PRIVATE allfold_compiler_objects)

  if(ALLFOLD_CUDA_ROOT)
    add_subdirectory(device)
  endif()

  # CTest runs several tests at once, the costliest first. Two count the files and sockets of the
  # whole machine, so they run alone.
  set_tests_properties(random_kernels shapes comms comms-hosts seam-hosts hosts deadlocks
                       deadlocks-hosts PROPERTIES COST 30)
  set_tests_properties(storm surroundings PROPERTIES RUN_SERIAL ON)

  add_executable(rank rank.c)
  target_link_libraries(rank PRIVATE test_support)
endif()

if(NOT CMAKE_CROSSCOMPILING)
  find_package(Python3 REQUIRED COMPONENTS Interpreter)
  set(scripts run identity bench examples compile)
  if(NOT ALLFOLD_SANITIZE)
    list(APPEND scripts install)
    # The tool as it is built where hwloc and Jansson are missing.
    get_target_property(tool_sources allfold_tool SOURCES)
    list(TRANSFORM tool_sources PREPEND ${PROJECT_SOURCE_DIR}/cli/)
    add_executable(bare_tool ${tool_sources})
    target_link_libraries(bare_tool PRIVATE allfold_compiler_objects allfold_workload)
  endif()
  foreach(name ${scripts})
    add_test(NAME ${name} COMMAND Python3::Interpreter -B -m unittest test_${name}
             WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
    set_tests_properties(${name} PROPERTIES ENVIRONMENT BUILD=${PROJECT_BINARY_DIR})
  endforeach()
endif()

# Each test runs on PoCL, and on a stand-in for NVIDIA's driver: see stand_in/stand_in.h.
set(stand_in ${CMAKE_CURRENT_BINARY_DIR}/stand_in)
file(MAKE_DIRECTORY ${stand_in}/kernels)
add_library(stand_in_cuda SHARED stand_in/blocks.c stand_in/devices.c stand_in/modules.c
                                  stand_in/scheduler.c stand_in/streams.c)
add_library(stand_in_nvrtc SHARED stand_in/nvrtc.c)
set_target_properties(stand_in_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
set_target_properties(stand_in_nvrtc PROPERTIES OUTPUT_NAME nvrtc SOVERSION 13)
foreach(library stand_in_cuda stand_in_nvrtc)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${stand_in})
  target_include_directories(${library} SYSTEM PRIVATE ${ALLFOLD_CUDA_ROOT}/include)
  target_link_libraries(${library} PRIVATE allfold_internal Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
target_compile_definitions(stand_in_nvrtc PRIVATE STAND_IN_FOLDER="${stand_in}/kernels"
                           STAND_IN_LANES="${CMAKE_CURRENT_SOURCE_DIR}/stand_in/lanes.hpp"
                           STAND_IN_DRIVER="$<TARGET_FILE:stand_in_cuda>")

set(on_opencl "TEST_DEVICE=opencl;POCL_DEVICES=pthread pthread pthread"
              POCL_WORK_GROUP_SPECIALIZATION=0 POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/pocl)
# PyTorch would bring the real NVRTC.
set(on_cuda TEST_DEVICE=cuda LD_LIBRARY_PATH=${stand_in} LD_PRELOAD=${stand_in}/libnvrtc.so.13)

# The mock saves each source that it is given, and cuda_code compiles those of this run.
add_test(NAME remove_cuda_sources COMMAND find ${stand_in}/kernels -name *.cu -delete)
set_tests_properties(remove_cuda_sources PROPERTIES LABELS devices FIXTURES_SETUP empty_directory)
set(saves_sources LABELS devices FIXTURES_REQUIRED empty_directory FIXTURES_SETUP sources
                  TIMEOUT 1800)

# In the command, DRIVER stands for the driver's name.
function(allfold_device_test name)
  foreach(driver opencl cuda)
    list(TRANSFORM ARGN REPLACE "^DRIVER$" ${driver} OUTPUT_VARIABLE command)
    add_test(NAME ${name}-${driver} COMMAND ${command})
    set_tests_properties(${name}-${driver} PROPERTIES ENVIRONMENT "${on_${driver}}"
                                                      ${saves_sources})
  endforeach()
endfunction()

add_library(device_test_support STATIC devices.c graphs.c suites.c)
target_include_directories(device_test_support PUBLIC ..)
target_include_directories(device_test_support SYSTEM PRIVATE ${ALLFOLD_CUDA_ROOT}/include)
target_link_libraries(device_test_support PUBLIC test_support)
foreach(name collectives failures messages stream_ordered stream_failures)
  add_executable(test_device_${name} ${name}.c)
  target_link_libraries(test_device_${name} PRIVATE device_test_support)
  if(name MATCHES "^stream_")
    add_test(NAME device_${name} COMMAND test_device_${name})
    set_tests_properties(device_${name} PROPERTIES ENVIRONMENT "${on_cuda}" ${saves_sources})
  else()
    allfold_device_test(device_${name} test_device_${name})
  endif()
endforeach()
allfold_device_test(random_kernels test_random_kernels)
allfold_device_test(example allfold_tool run -n 2 -- $<TARGET_FILE:example_gpu> DRIVER)
set_tests_properties(example-opencl example-cuda PROPERTIES PASS_REGULAR_EXPRESSION
                     "^element 1000 is 3000\n$")

# These need the Python package, so `make test-devices` names an interpreter that has it.
set(pytest ${ALLFOLD_TEST_PYTHON} -m pytest -q -p no:cacheprovider
           -o pythonpath=${PROJECT_SOURCE_DIR}/tests/python)
set(python ${PROJECT_SOURCE_DIR}/tests/python)
allfold_device_test(python_kernels ${pytest} ${python}/test_kernels.py ${python}/test_kernel_math.py
                    ${python}/test_mlir.py ${CMAKE_CURRENT_SOURCE_DIR}/test_launches.py
                    ${CMAKE_CURRENT_SOURCE_DIR}/test_integers.py
                    -k "not (cache or compiler or forked or output or outlines)")
add_test(NAME cuda_arrays COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_cuda_arrays.py)
set_tests_properties(cuda_arrays PROPERTIES ENVIRONMENT "${on_cuda}" ${saves_sources})

add_executable(cubin cubin.c)
target_link_libraries(cubin PRIVATE allfold_internal allfold_static)
add_test(NAME cuda_code COMMAND ${pytest} ${CMAKE_CURRENT_SOURCE_DIR}/test_cuda_code.py)
set_tests_properties(cuda_code PROPERTIES LABELS devices FIXTURES_REQUIRED sources TIMEOUT 1800
                     ENVIRONMENT "BUILD=${PROJECT_BINARY_DIR};CUDA_ROOT=${ALLFOLD_CUDA_ROOT}")

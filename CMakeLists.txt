cmake_minimum_required(VERSION 4.4)

file(STRINGS include/allfold.h version_line REGEX "^#define ALLFOLD_VERSION ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(Allfold VERSION ${version} LANGUAGES C)

set(oldest_GNU 16)
set(oldest_Clang 22)
if(CMAKE_CROSSCOMPILING) # conda-forge's newest cross compiler: see cmake/aarch64.cmake
  set(oldest_GNU 15)
endif()
if(CMAKE_C_COMPILER_VERSION VERSION_LESS "${oldest_${CMAKE_C_COMPILER_ID}}")
  message(FATAL_ERROR "Allfold needs GCC ${oldest_GNU} or clang ${oldest_Clang}, but "
                      "${CMAKE_C_COMPILER} is ${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}. "
                      "Delete ${PROJECT_BINARY_DIR}, and name a newer compiler in CC.")
endif()

include(GNUInstallDirs)
find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)

option(ALLFOLD_TESTS "Build the tests, which need cmocka" OFF)
option(ALLFOLD_PYTHON "Build the Python extension without pip" OFF)
set(ALLFOLD_CUDA_ROOT "" CACHE PATH "CUDA's headers, NVRTC and nvdisasm, for the tests of devices")
set(ALLFOLD_SANITIZE "" CACHE STRING "A list of sanitizers, such as address;undefined")

if(NOT CMAKE_BUILD_TYPE AND PROJECT_IS_TOP_LEVEL)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The arithmetic of the contract holds whatever flags the user adds.
add_compile_options(-fno-fast-math -ffp-contract=off -fno-math-errno)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla)
# Structs are sent and compared whole. GCC 15 and later would leave the stack's old bytes in the rest
# of a union whose initializer names a short member.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_C_COMPILER_VERSION VERSION_GREATER_EQUAL 15)
  add_compile_options(-fzero-init-padding-bits=all)
endif()
add_compile_definitions(_GNU_SOURCE)
if(ALLFOLD_SANITIZE)
  list(JOIN ALLFOLD_SANITIZE , sanitizers)
  add_compile_options(-fsanitize=${sanitizers} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_compile_options(-g1) # enough for stack traces, and quicker to compile
  add_link_options(-fsanitize=${sanitizers})
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_subdirectory(src)
add_subdirectory(cli)
if(ALLFOLD_PYTHON OR SKBUILD)
  add_subdirectory(bindings/python)
endif()
if(SKBUILD)
  return()
endif()
add_subdirectory(examples)
add_subdirectory(bench EXCLUDE_FROM_ALL)
if(ALLFOLD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
include(cmake/install.cmake)

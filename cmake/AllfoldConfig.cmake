include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/AllfoldTargets.cmake")
include(${CMAKE_CURRENT_LIST_DIR}/AllfoldKernels.cmake)

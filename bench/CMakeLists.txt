# The contenders' workers. bench/set-up builds them, with the peers that it has installed.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(ALLFOLD_PEERS "" CACHE PATH "The folder with the peers' environments")
set(ALLFOLD_MPI_INCLUDE "" CACHE PATH "Any mpi.h, for checking the MPI code without building it")

# Shared, since the PyTorch worker is Python.
add_library(bench_serve SHARED serve.c)
target_link_libraries(bench_serve PUBLIC allfold_workload)

add_executable(worker_allfold worker_allfold.c)
target_link_libraries(worker_allfold PRIVATE bench_serve)

add_executable(reactions reactions.c)
target_link_libraries(reactions PRIVATE allfold_internal allfold_static)

function(mpi_worker name headers library)
  add_executable(worker_${name} worker_mpi.c)
  target_include_directories(worker_${name} SYSTEM PRIVATE ${headers})
  target_link_libraries(worker_${name} PRIVATE bench_serve ${library})
  target_link_options(worker_${name} PRIVATE LINKER:--allow-shlib-undefined)
endfunction()

if(ALLFOLD_PEERS)
  mpi_worker(openmpi ${ALLFOLD_PEERS}/openmpi/include ${ALLFOLD_PEERS}/openmpi/lib/libmpi.so)
  mpi_worker(mpich ${ALLFOLD_PEERS}/mpich/include ${ALLFOLD_PEERS}/mpich/lib/libmpi.so)
  # Intel's runtime package has no header, but it has MPICH's ABI.
  mpi_worker(intel ${ALLFOLD_PEERS}/mpich/include ${ALLFOLD_PEERS}/intel/lib/libmpi.so)
elseif(ALLFOLD_MPI_INCLUDE)
  file(GLOB_RECURSE mpi_sources ../bindings/mpi/*.c ../tests/mpi/*.c)
  add_library(mpi_checked OBJECT worker_mpi.c ${mpi_sources})
  target_include_directories(mpi_checked SYSTEM PRIVATE ${ALLFOLD_MPI_INCLUDE})
  target_link_libraries(mpi_checked PRIVATE bench_serve)
endif()

add_executable(predict predict.c)
target_link_libraries(predict PRIVATE allfold_workload)

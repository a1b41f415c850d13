! On 4 ranks the tree gives 0, and left to right gives 1. BINDING selects the Fortran binding.
program sums
#if BINDING == 2008
  use mpi_f08
#elif BINDING == 90
  use mpi
#endif
  implicit none
#if BINDING == 77
  include 'mpif.h'
#endif
  real, parameter :: values(0:3) = [1e8, 1.0, -1e8, 1.0]
  real :: x(4), y(4)
  integer :: rank, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  x = values(rank)
  y = 5
  call MPI_Reduce(x, y, 4, MPI_REAL, MPI_SUM, 2, MPI_COMM_WORLD, error)
  if (any(y /= merge(0, 5, rank == 2))) error stop 'reduce'
  call MPI_Reduce_scatter(x, y, [1, 1, 1, 1], MPI_REAL, MPI_SUM, MPI_COMM_WORLD, error)
  if (y(1) /= 0) error stop 'reduce-scatter'
  call MPI_Allreduce(MPI_IN_PLACE, x, 4, MPI_REAL, MPI_SUM, MPI_COMM_WORLD, error)
  if (any(x /= 0)) error stop 'all-reduce'
  call MPI_Barrier(MPI_COMM_WORLD, error)
  print '(a)', 'done'
  call MPI_Finalize(error)
end program

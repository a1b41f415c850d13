"""The same as sums.F90, through mpi4py."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
x, y = array("f", [[1e8, 1, -1e8, 1][world.rank]] * 4), array("f", [5] * 4)
world.Reduce(x, y, root=2)
assert list(y) == [0 if world.rank == 2 else 5] * 4
world.Reduce_scatter(x, y[:1], [1] * 4)
world.Allreduce(MPI.IN_PLACE, x)
assert list(x) == [0] * 4
world.Barrier()
print("done\n", end="")

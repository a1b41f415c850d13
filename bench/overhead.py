"""What a call from Python takes on one rank: the binding's share, and a little of the library's."""

import timeit

import numpy as np
import torch

import allfold

STATEMENTS = [
    "comm.allreduce(x)",
    "comm.allgather(x, out)",
    "comm.allreduce(x, residual=out, weight=weight, normed=normed)",
    "comm.start.allreduce(x).wait()",
]


def main() -> None:
    print("\nA call on one rank (microseconds)\n NumPy  torch")
    for statement in STATEMENTS:
        for library in (np, torch):
            names = {name: library.ones(8) for name in ("x", "out", "weight", "normed")}
            rounds = timeit.repeat(
                statement, globals=names | {"comm": allfold.init()}, number=10**5
            )
            print(f"{sorted(rounds)[len(rounds) // 2] * 10:6.2f}", end=" ")
        print("", statement)


if __name__ == "__main__":
    main()

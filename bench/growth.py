"""Whether cost grows faster than the work: each job runs at two sizes, ten times apart. Run it as 2
ranks. It also times strided arrays, which only the bindings can be asked for."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import allfold

comm = allfold.init()
PEER = 1 - comm.rank


def wait_all(requests: list[Any]) -> None:
    for request in requests:
        request.wait()


def receives_in_reverse(count: int) -> None:
    x = np.zeros((count, 1), "f")
    requests = [comm.start.receive(x[tag], PEER, tag) for tag in range(count)]
    comm.barrier()
    wait_all(requests + [comm.start.send(x[0].copy(), PEER, tag) for tag in range(count)[::-1]])


def early_messages_in_reverse(count: int) -> None:
    x = np.zeros(1, "f")
    wait_all([comm.start.send(x, PEER, tag) for tag in range(count)])
    comm.barrier()
    for tag in range(count)[::-1]:
        comm.receive(x, PEER, tag)


def long_messages(count: int) -> None:
    x, out = np.zeros(5000, "f"), np.zeros(5000, "f")
    requests = [comm.start.send(x, PEER, tag) for tag in range(count)]
    for tag in range(count)[::-1]:
        comm.receive(out, PEER, tag)
    wait_all(requests)


def collectives_in_flight(count: int) -> None:
    wait_all([comm.start.allreduce(row) for row in np.zeros((count, 1), "f")][::-1])


def shared_buffers(count: int) -> None:
    for x in [comm.zeros(10_000) for _ in range(count // 10)]:
        comm.allreduce(x)


def communicators(count: int) -> None:
    for copy in [comm.duplicate() for _ in range(count // 20)]:
        copy.start.barrier().wait()


def elements(count: int) -> None:
    comm.allreduce(np.ones(count * 5000, "f"))


def transposed(count: int) -> None:
    comm.allreduce(np.ones((count, 1000), "f").T)


def every_other_element(count: int) -> None:
    comm.allreduce(np.ones(count * 2000, "f")[::2])


def statements_of_a_kernel(count: int) -> None:
    nests = "for i < n across blocks { y[i] += x[n - 1 - i]; }" * (count // 200)
    allfold.compile(f"kernel k(x: f32[n], inout y: f32[n]) {{ {nests} }}", "interpreter")


def seconds(job: Callable[[int], None], count: int) -> float:
    times = []
    for _ in range(3):
        comm.barrier()
        began = time.perf_counter()
        job(count)
        times.append(time.perf_counter() - began)
    return min(times)


JOBS = [receives_in_reverse, early_messages_in_reverse, long_messages, collectives_in_flight]
JOBS += [shared_buffers, communicators, elements, transposed, every_other_element]
JOBS += [statements_of_a_kernel]

for job in JOBS:
    small, large = seconds(job, 2000), seconds(job, 20_000)
    if comm.rank == 0:
        name = job.__name__.replace("_", " ")
        print(f"{name:28}{small * 1e3:8.1f} ms, and {large / small:5.1f}x that", flush=True)

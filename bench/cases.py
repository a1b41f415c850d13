"""What can be timed. The numbers are those of allfold.h and workload.h."""

from dataclasses import dataclass
from enum import IntEnum

Kind = IntEnum(
    "Kind",
    "ALLREDUCE REDUCE REDUCE_SCATTER ALLGATHER BROADCAST GATHER SCATTER ALLTOALL BARRIER SENDRECV",
)
Type = IntEnum("Type", "F64 F32 F16 BF16 I8 I16 I32 I64 U8 U16 U32 U64 BOOL")
Op = IntEnum("Op", "SUM PROD MIN MAX AVG AND OR XOR")


class Epilogue(IntEnum):
    NONE = 0
    FUSED = 1
    FUSED_OWN = 2
    UNFUSED = 3


def element_bytes(type_: Type) -> int:
    return 1 if type_ == Type.BOOL else int(type_.name.lstrip("BFIU")) // 8


@dataclass(frozen=True)
class Case:
    """The fields of serve.c's command, in its order."""

    kind: int = Kind.ALLREDUCE  # 0 asks for the time of a flag between the cores
    type: Type = Type.F32
    op: Op = Op.SUM
    count: int = 0
    columns: int = 0
    epilogue: Epilogue = Epilogue.NONE
    in_place: bool = True
    no_copy: bool = False
    nonblocking: bool = False

"""`limits` and `services` in dropline.yaml: what one command in the sandbox may use, and what runs beside it.

They have a file of their own because they are also part of the protocol between machines.
"""

from typing import Annotated

from msgspec import Meta, Struct

from dropline.util.limits import MIB, OUTPUT_BYTES


class Limits(Struct, frozen=True):
    memory_mb: Annotated[int, Meta(ge=16)] = 8192
    processes: Annotated[int, Meta(ge=16)] = 4096  # threads count, as they do for the kernel
    output_mb: Annotated[int, Meta(ge=1)] = OUTPUT_BYTES // MIB


class Service(Struct, frozen=True):
    run: str
    ready: str = ""  # succeeds once it is up

"""`limits` in dropline.yaml: what one command in the sandbox may use."""

from msgspec import Struct


class Limits(Struct, frozen=True):
    pass

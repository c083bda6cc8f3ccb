"""`budget` in dropline.yaml."""

from msgspec import Struct

from dropline.models.settings import Money


class Budget(Struct, frozen=True):
    task: Money | None = None
    day: Money | None = None
    month: Money | None = None

"""`preview` under a repository: how to show its interface, for pictures before and after a change."""

import re
from collections.abc import Iterator
from typing import Annotated, Literal

from msgspec import Meta, Struct

from dropline.clock import Duration
from dropline.scope import bad_pattern

_VIEWPORT = re.compile(r"([1-9][0-9]{2,3}) ?[x×] ?([1-9][0-9]{2,3})", re.IGNORECASE)
_MOST_PAGES = 20


class Preview(Struct, frozen=True):
    command: str  # serves the checkout on 127.0.0.1, at $PORT
    paths: tuple[str, ...] = ("/",)
    files: tuple[str, ...] = ("**/*.{html,css,scss,less,js,jsx,ts,tsx,vue,svelte,svg,png}", "**/templates/**")
    viewport: str = "1280x800"
    theme: Literal["light", "dark"] = "light"
    port: Annotated[int, Meta(ge=0, le=65535)] = 0  # for a server that does not heed $PORT
    browser: str | None = None
    timeout: Duration = Duration(60)

    @property
    def size(self) -> tuple[int, int]:
        found = _VIEWPORT.fullmatch(self.viewport)
        assert found, "checked with the configuration"
        return int(found[1]), int(found[2])

    def problems(self, config: object) -> Iterator[tuple[tuple[str, ...], str]]:
        if not _VIEWPORT.fullmatch(self.viewport):
            yield ("viewport",), "write a width and a height in pixels, as in 1280x800."
        if not 0 < len(self.paths) <= _MOST_PAGES or not all(re.fullmatch(r"/\S*", path) for path in self.paths):
            yield ("paths",), f"list 1 to {_MOST_PAGES} pages, each with a slash first and no spaces, as in [/, /cart]."
        if problem := bad_pattern(self.files):
            yield ("files",), f"{problem}."

"""The file tools, as a program for the sandbox: a request on standard input, a result on standard output.

The host passes this source to `python -I -S -c`, so it may use the standard library alone. A result's `note`
names its wording in prompts/worker/notes.md.
"""

import base64
import json
import os
import re
import stat
import sys

Result = dict[str, object]

_FILE_BYTES = 64 * 1024 * 1024
_PICTURE_BYTES = 3_750_000  # five million once it is encoded, which is the most that every provider takes
_PICTURE_KINDS = {"png": rb"\x89PNG\r\n", "jpeg": rb"\xff\xd8\xff", "gif": rb"GIF8[79]a", "webp": rb"(?s)RIFF.{4}WEBP"}
_GUIDES = ("AGENTS.md", "CLAUDE.md")
_NEAR_ENOUGH = 0.6
_MOST_COMPARED = 4000  # characters, since comparing takes quadratic time
_MOST_PLACES = 10


class Refusal(Exception):
    """The argument is the note."""


def read(roots: list[str], path: str, line: int, column: int, count: int, most: int) -> Result:
    path = _within(roots, path)
    if os.path.isdir(path):
        entries = sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in os.scandir(path))
        data = os.fsencode("\n".join(entries))
    else:
        data = _content(path)
    for kind, start in _PICTURE_KINDS.items():
        if re.match(start, data):
            if len(data) > _PICTURE_BYTES:
                return {"note": "picture_too_large", "size": len(data), "most": _PICTURE_BYTES}
            return {"note": "picture", "picture": f"data:image/{kind};base64,{base64.b64encode(data).decode()}"}
    if b"\0" in data[:8000]:
        return {"note": "binary", "size": len(data)}
    lines = re.findall(r"[^\n]*\n|[^\n]+", data.decode(errors="surrogateescape"))
    if line > len(lines):
        return {"note": "past_the_end", "total": len(lines)}
    rest = "".join(lines[line - 1 :][:count])[column - 1 :]
    text = rest if len(rest) <= most else rest[: rest.rfind("\n", 0, most) + 1 or most]
    breaks = text.count("\n")
    onward = {"line": line + breaks, "column": 1 if breaks else column + len(text)} if text != rest else None
    last = line + breaks - text.endswith("\n")
    return {"note": "page", "text": text, "first": line, "last": last, "total": len(lines), "onward": onward}


def edit(roots: list[str], path: str, old: str, new: str) -> Result:
    path = _changeable(roots, path)
    data = _content(path)
    # The model is shown every line ending as LF, so either ending matches.
    pattern = rb"\r?\n".join(map(re.escape, _lines(old)))
    match = re.search(pattern, data)
    if not match:
        return {"note": "no_match", **_nearest(data.decode(errors="replace"), old)}
    start, end = match.span()
    if re.compile(pattern).search(data, start + 1 + data.startswith(b"\r\n", start)):
        starts = [each.start() for each in re.finditer(pattern, data)][:_MOST_PLACES]
        return {"note": "many_matches", "lines": [data.count(b"\n", 0, each) + 1 for each in starts]}
    _write(path, data[:start] + _ending_near(data, start).join(_lines(new)) + data[end:])
    return {"note": "edited", "line": data.count(b"\n", 0, start) + 1}


def create(roots: list[str], path: str, content: str) -> Result:
    path = _changeable(roots, path)
    was_crlf = os.path.exists(path) and _ending_near(_content(path), 0) == b"\r\n"
    os.makedirs(os.path.dirname(path), exist_ok=True)
    _write(path, b"\r\n".join(_lines(content)) if was_crlf else content.encode())
    return {"note": "created"}


def _nearest(text: str, old: str) -> Result:
    """The passage that is most like `old`, and its first line. The line is 0 if none is near."""
    import difflib  # here, since every other call would wait for it

    lines, wanted = text.replace("\r\n", "\n").split("\n"), old[:_MOST_COMPARED].strip("\n").split("\n")
    stripped = [line.strip()[:_MOST_COMPARED] for line in lines]
    # Its longest lines are the likeliest to be found, and each says where the passage would start.
    starts = set()
    for offset, anchor in sorted(enumerate(wanted), key=lambda pair: -len(pair[1].strip()))[:3]:
        for near in difflib.get_close_matches(anchor.strip(), set(stripped), n=3, cutoff=_NEAR_ENOUGH / 2):
            places = [number for number, line in enumerate(stripped) if line == near][:_MOST_PLACES]
            starts |= {max(place - offset, 0) for place in places}

    def likeness(start: int) -> float:
        passage = " ".join(stripped[start : start + len(wanted)])[:_MOST_COMPARED]
        return difflib.SequenceMatcher(None, passage.split(), " ".join(wanted).split(), autojunk=False).ratio()

    best = max(sorted(starts), key=likeness, default=None)
    if best is None:
        return {"line": 0}
    passage = "\n".join(lines[best : best + len(wanted)])[:_MOST_COMPARED]
    if (
        difflib.SequenceMatcher(None, "".join(passage.split()), "".join("".join(wanted).split()), False).ratio()
        < _NEAR_ENOUGH
    ):
        return {"line": 0}
    return {"line": best + 1, "text": passage}


def _guides_above(root: str, path: str) -> list[str]:
    """The guidance files of the folders between the checkout's top and this path, outermost first."""
    parts = os.path.relpath(os.path.realpath(path), os.path.realpath(root)).split("/")
    if parts[0] in ("..", "."):
        return []
    folders = ["/".join(parts[:depth]) for depth in range(1, len(parts) + 1)]
    return [f"{folder}/{name}" for folder in folders for name in _GUIDES if os.path.isfile(f"{folder}/{name}")]


def _lines(text: str) -> list[bytes]:
    return re.split(rb"\r?\n", text.encode())


def _ending_near(data: bytes, place: int) -> bytes:
    at = data.find(b"\n", place)
    at = data.rfind(b"\n") if at < 0 else at
    return b"\r\n" if at > 0 and data[at - 1 : at] == b"\r" else b"\n"


def _within(roots: list[str], path: str) -> str:
    """The sandbox is the real limit. This check gives a clear refusal, and stands where there is no sandbox."""
    real = os.path.realpath(path)
    if not any(f"{real}/".startswith(f"{os.path.realpath(root)}/") for root in roots):
        raise Refusal("outside")
    return real


def _changeable(roots: list[str], path: str) -> str:
    real = _within(roots, path)
    if ".git" in os.path.relpath(real).split("/"):
        raise Refusal("outside")
    return real


def _content(path: str) -> bytes:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode) or status.st_size > _FILE_BYTES:
        raise Refusal("not_a_plain_file")
    with open(path, "rb") as file:
        return file.read()


def _write(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)


def main() -> None:
    request = json.load(sys.stdin.buffer)
    try:
        result = globals()[sys.argv[1]](**request)
        result["guides"] = _guides_above(request["roots"][0], request["path"])
    except Refusal as refusal:
        result = {"note": str(refusal)}
    except OSError as error:
        result = {"note": "tool_failed", "problem": error.strerror}
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main()

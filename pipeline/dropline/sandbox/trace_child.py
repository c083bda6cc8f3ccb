"""Runs in the sandbox, as `python -c SOURCE REPORT COMMAND`: run `setup`, and report what it used and what it made.

strace tells which paths of the checkout were read, listed or only looked for. Where it cannot run, the report says that
anything may have been. It may import only the standard library.
"""

import codecs
import functools
import json
import os
import re
import shutil
import stat
import subprocess
import sys
from collections import defaultdict
from typing import Any

_STRACE = (
    *("-f", "--seccomp-bpf", "-q", "-y", "-s", "200"),
    *("-e", "status=successful,failed", "-e", "verbose=execve"),  # each call on one line, and only these arguments
    *("-e", "trace=%file,getdents64,?getdents,fchdir,clone,?clone3,?fork,?vfork,io_uring_setup"),
    *("-e", "inject=io_uring_setup:error=ENOSYS"),  # it would open files unseen, and programs do without it
)
_STRING = rb'"((?:[^"\\]|\\.)*)"'
_DESCRIPTOR = rb"(?:AT_FDCWD|\d+)<((?:[^>\\]|\\.)*)>"
_CALL = re.compile(rb"(\d+) +(\w+)\((.*)\) += (-?\d+)(?:<(.*)>)?")
_PATH = re.compile(rb"(?:%s, )?%s" % (_DESCRIPTOR, _STRING))
_END = re.compile(rb"(\d+) +\+\+\+ (?:exited with (\d+)|killed)")
_OPENS = (b"open", b"openat", b"openat2")
_LOOKS = re.compile(rb"stat|access|readlink|chdir|mkdir|getxattr|listxattr|getcwd|inotify|symlink")
# These tell of the history or of the settings, and not of the files, although some of them look at every one.
_ABOUT_HISTORY = {
    *b"describe rev-parse rev-list log status tag config branch symbolic-ref for-each-ref show-ref name-rev".split(),
    *b"remote submodule lfs version diff-index update-index".split(),
}
_GIT_KEEPS = re.compile(rb"\.git/(config$|(hooks|info|refs/tags)(/|$))")  # the rest of it is each checkout's own
_NOT_TOOLS = (
    b"/proc/",
    b"/sys/",
    b"/dev/",
    b"/etc/resolv.conf",
    b"/etc/hosts",
    b"/etc/ld.so.cache",
    b"/etc/passwd",
    b"/etc/group",
)

Json = dict[str, Any]
Signatures = dict[bytes, tuple[int, ...]]


def walk(within: Signatures | None = None) -> Signatures:
    """Each path of the checkout. A folder that is not `within` is not opened."""
    found: Signatures = {}
    folders = [b""]
    while folders:
        folder = folders.pop()
        for name in os.listdir(folder or b"."):
            path = os.path.join(folder, name)
            status = os.lstat(path)
            if not stat.S_ISDIR(status.st_mode):
                found[path] = (status.st_mode, status.st_size, status.st_mtime_ns, status.st_ino)
                continue
            found[path] = ()
            if within is None or within.get(path) == ():
                folders.append(path)
    return found


def unescaped(text: bytes) -> bytes:
    return codecs.escape_decode(text)[0] if b"\\" in text else text


class Trace:
    """Each use of a path is kept by process, since what a process was may be learnt only later."""

    def __init__(self, top: bytes) -> None:
        self.uses: dict[int, set[tuple[str, bytes]]] = defaultdict(set)
        self.parents: dict[int, int] = {}
        self.git_commands: dict[int, bytes] = {}
        self.folders = {top}  # where any process has been; the older calls do not say which one a path starts from

    def add(self, line: bytes) -> None:
        call = _CALL.match(line)
        if not call:
            return
        pid, name, arguments, result = int(call[1]), call[2], call[3], int(call[4])
        uses = self.uses[pid]
        if name in (b"clone", b"clone3", b"fork", b"vfork"):
            self.parents[result] = pid
            return
        if name in (b"getdents64", b"getdents", b"fchdir"):
            opened = re.match(_DESCRIPTOR, arguments)
            if opened and name == b"fchdir":
                self.folders.add(unescaped(opened[1]))
            elif opened:
                uses.add(("listed", unescaped(opened[1])))
            return
        paths = [(unescaped(folder), unescaped(path)) for folder, path in _PATH.findall(arguments)]
        if name.startswith(b"execve"):
            if result == 0 and paths and os.path.basename(paths[0][1]) == b"git":
                self.git_commands[pid] = git_command([path for _, path in paths[2:]])
            del paths[1:]
        is_look = result < 0 or _LOOKS.search(name) or re.search(rb"O_PATH|O_DIRECTORY", arguments)
        for folder, path in paths:
            if folder and not path.startswith(b"/"):
                path = folder + b"/" + path
            uses.add(("looked" if is_look else "read", path))
            if name == b"chdir" and result == 0:
                self.folders |= {path for path in self.from_anywhere(path) if os.path.isdir(path)}
        if name in _OPENS and call[5] and not is_look:
            uses.add(("read", unescaped(call[5])))  # behind any links

    def from_anywhere(self, path: bytes) -> list[bytes]:
        return [path] if path.startswith(b"/") else [os.path.normpath(each + b"/" + path) for each in self.folders]

    def git_command_of(self, pid: int) -> bytes | None:
        """Of the outermost git that the process is, or descends from."""
        command, visited = None, set()
        while pid and pid not in visited:
            visited.add(pid)
            command = self.git_commands.get(pid, command)
            pid = self.parents.get(pid, 0)
        return command


def git_command(arguments: list[bytes]) -> bytes:
    words = iter(arguments)
    for word in words:
        if word in (b"-C", b"-c", b"--git-dir", b"--work-tree"):
            next(words, None)
        elif not word.startswith(b"-"):
            return word
    return b"version"


@functools.cache
def real_folder(folder: bytes) -> bytes:
    return folder if folder.startswith(b"/proc/") else os.path.realpath(folder)  # those links die with their process


def inputs_of(trace: Trace, top: bytes, before: Signatures) -> tuple[Json, set[bytes]]:
    """What the install depends on in the checkout, and the files of the machine that it used."""
    beside = os.path.dirname(top)
    objects = tuple(os.path.realpath(path) + b"/" for path in (b"../objects", b"../own"))
    found: dict[str, set[bytes]] = {"read": set(), "listed": set(), "looked": set()}
    flags, tools = set(), set()
    by_command: dict[bytes | None, set[tuple[str, bytes]]] = defaultdict(set)
    for pid, uses in trace.uses.items():
        by_command[trace.git_command_of(pid)] |= uses
    trace.folders = {folder for folder in trace.folders if folder == top or folder[len(top) + 1 :] in before}
    for command, uses in by_command.items():
        resolved = {(use, form) for use, path in uses for form in forms_of(trace.from_anywhere(path), before, top)}
        for use, path in resolved:
            if use == "read" and path.startswith((top + b"/.git/", *objects)):
                flags.add("tags")
                if command not in _ABOUT_HISTORY and path == top + b"/.git/index":
                    flags.add("names")
                if command not in (*_ABOUT_HISTORY, b"ls-files", None) and path.startswith(objects):
                    flags.add("everything")
            elif path == top or path.startswith(top + b"/"):
                if command not in _ABOUT_HISTORY:
                    note(found, use, path[len(top) + 1 :], before)
            elif use == "read" and not path.startswith((beside + b"/", *_NOT_TOOLS)) and os.path.isfile(path):
                tools.add(path)
    inputs: Json = {use: sorted(map(os.fsdecode, paths)) for use, paths in found.items()}
    return inputs | dict.fromkeys(flags, True), tools


def forms_of(paths: list[bytes], before: Signatures, top: bytes) -> set[bytes]:
    """As written, and behind the links on the way."""
    forms = set()
    for path in paths:
        folder, name = os.path.split(path)
        real = os.path.normpath(os.path.join(real_folder(folder), name))
        forms |= {os.path.normpath(path), real}
        signature = before.get(real[len(top) + 1 :])
        if signature and stat.S_ISLNK(signature[0]):
            forms.add(os.path.realpath(real))
    return forms


def note(found: dict[str, set[bytes]], use: str, path: bytes, before: Signatures) -> None:
    """Each folder on the way was looked for too. The way ends at the first name that the commit lacks."""
    so_far = b""
    for name in path.split(b"/") if path else ():
        so_far = os.path.join(so_far, name)
        if so_far == b".git":
            return
        found["looked"].add(so_far)
        if so_far not in before:
            return
    if use == "listed" or before.get(path):
        found[use].add(path)


def run(command: str, trace: Trace) -> tuple[int, bool]:
    """Its exit code, and whether it was traced."""
    argv = ["/bin/sh", "-ec", command]
    strace = shutil.which("strace") or "strace"
    probe = ["/bin/sh", "-c", '"$@" 2>&1 | grep -q "AT_FDCWD<"', "sh", strace, *_STRACE, "cat", "/dev/null"]
    if subprocess.run(probe, stdin=subprocess.DEVNULL, capture_output=True, check=False).returncode:
        return subprocess.run(argv, check=False).returncode, False
    reading, writing = os.pipe()
    tracer = subprocess.Popen([strace, *_STRACE, "-o", f"/proc/self/fd/{writing}", *argv], pass_fds=[writing])
    os.close(writing)
    first = b""
    with open(reading, "rb") as lines:
        for line in lines:
            first = first or line.split()[0]
            end = _END.match(line)
            if end and end[1] == first:  # strace would go on to wait for what `setup` left running
                return int(end[2] or 137), True
            trace.add(line)
    return tracer.wait(), False


def mentions(text: bytes, paths: list[bytes]) -> bool:
    """Whether a file or a link under these paths holds the text."""
    links = subprocess.run([b"find", *paths, b"-lname", b"*" + text + b"*"], capture_output=True, check=False)
    found = subprocess.run([b"grep", b"-rqF", b"-D", b"skip", b"-e", text, *paths], capture_output=True, check=False)
    return bool(links.stdout or links.returncode) or found.returncode != 1


def main(report_path: str, command: str, has_fixed_paths: str) -> int:
    top = os.getcwdb()
    before, trace = walk(), Trace(top)
    code, is_traced = run(command, trace)
    if code:
        return code if code > 0 else 128 - code
    after = walk(before)
    kept = [path for path in before.keys() | after.keys() if not path.startswith(b".git/") or _GIT_KEEPS.match(path)]
    changed = sorted(path for path in kept if before.get(path) != after.get(path))
    inputs, tools = inputs_of(trace, top, before)
    if not is_traced:
        inputs = {"everything": True}
    present = [os.path.join(top, path) for path in changed if path in after]
    made = {
        "added": [path for path in changed if path not in before],
        "replaced": [path for path in changed if path in before and path in after],
        "removed": [path for path in changed if path not in after and os.path.dirname(path) not in changed],
        "tools": sorted(tools),
    }
    looked = before if not is_traced else map(os.fsencode, inputs["looked"])
    made["seen"] = [path for path in looked if before.get(path) and before[path] == after.get(path)]
    report = {
        "inputs": inputs,
        "made": {name: list(map(os.fsdecode, paths)) for name, paths in made.items()},
        "is_traced": is_traced,
        "is_movable": bool(has_fixed_paths) or not mentions(os.path.dirname(top), [*present, os.environb[b"HOME"]]),
    }
    with open(report_path, "w") as file:
        json.dump(report, file)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

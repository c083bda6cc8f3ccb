"""Forks a `dropline` command for each request on standard input, with the imports behind it. See `warm.py`."""

import atexit
import ctypes
import gc
import importlib
import io
import json
import os
import pkgutil
import runpy
import select
import socket
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

import dropline_prompts
from dropline import config
from dropline.sandbox.selection import open_sandbox
from dropline.util.errors import DroplineError
from dropline.work import attempt

# Reading it fills the caches of types and patterns.
SAMPLE = """
repos: {app: {url: /nowhere, verify: "true"}}
agents: {default: {kind: command, run: [sh]}}
channels: {chat: {kind: files, members: [alice], replies: ./replies}}
settle: 1s
"""


def load(level):
    """Only what depends on no home. Each level makes every later fork slower."""
    _import("dropline_scripts.cli", "dropline_scripts.commands.run", "psutil")
    for path in (folder := Path(dropline_prompts.__file__).parent).rglob("*.md"):
        dropline_prompts.Prompts().load(str(path.relative_to(folder).with_suffix("")))
    attempt.warm_up(config.parse(SAMPLE, Path("/nowhere")))
    with tempfile.TemporaryDirectory() as name, FileLock(f"{name}/lock"), suppress(DroplineError):
        open_sandbox("auto")  # it remembers that it has passed its self-test
    if level != "plain":
        _import("github", *_modules_of("dropline.channels"))
        sys.modules["dropline.channels.chat.feishu"].sdk_module("core.http")
    if level == "models":
        _import(*_modules_of("dropline.agents"), *_modules_of("dropline.llm"))
        sys.modules["dropline.agents.builtin"].warm_up()
        assert sys.modules["openai"].AsyncOpenAI(api_key="none").chat.completions  # loaded at its first use


def _modules_of(package):
    return [each.name for each in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}.")]


def _import(*names):
    for name in names:
        importlib.import_module(name)


def serve():
    """Returns in each new process, with its request. It answers with the pid, and later with the exit code."""
    requests, children = socket.socket(fileno=os.dup(0)), {}
    while True:
        for ready in select.select([requests, *children], [], [])[0]:
            if ready is not requests:
                pid, answers = children.pop(ready)
                with suppress(BrokenPipeError):
                    os.write(answers, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                os.close(answers)
                os.close(ready)
                continue
            message, descriptors, *_ = socket.recv_fds(requests, 2**18, 4)
            if not message:
                os._exit(0)
            *streams, answers = descriptors
            request = json.loads(message)
            if not (pid := os.fork()):
                if request["session"]:
                    os.setsid()
                for number, stream in enumerate(streams):
                    os.dup2(stream, number)
                os.write(answers, b"%d\n" % os.getpid())
                requests.close()
                os.closerange(3, 2**20)
                return request
            children[os.pidfd_open(pid)] = pid, answers
            for stream in streams:
                os.close(stream)


def become(argv, cwd, env, **_):
    os.chdir(cwd)
    tempfile.tempdir = None
    if env.get("PATH") != os.environ.get("PATH"):  # it may lead to another sandbox, or to none
        open_sandbox.cache_clear()
    os.environ.clear()
    os.environ.update(env)
    for number, name in enumerate(("stdin", "stdout", "stderr")):  # the old objects remember what files they had
        old = getattr(sys, name)
        binary = io.FileIO(number, "w" if number else "r", closefd=False)
        if not isinstance(old.buffer, io.FileIO):
            binary = type(old.buffer)(binary)
        new = io.TextIOWrapper(binary, old.encoding, old.errors, "\n", old.line_buffering, old.write_through)
        vars(sys).update({name: new, f"__{name}__": new})
    sys.argv[1:] = argv[argv.index("-m") + 2 :]
    # /proc shows what `exec` left in memory. Tests look there, for processes and for secrets that an agent could read.
    bounds = [int(field) for field in Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:49]]
    for words, start, end in ((argv, *bounds[:2]), (map("=".join, env.items()), *bounds[2:])):
        text = os.fsencode("\0".join(words))
        assert len(text) < end - start
        ctypes.memmove(start, text.ljust(end - start, b"\0"), end - start)


def run():
    """As the interpreter would, short of freeing every object at the end."""
    code = 0
    try:
        runpy.run_module("dropline_scripts", run_name="__main__", alter_sys=True)
    except SystemExit as ending:
        code = ending.code or 0
    except BaseException:
        traceback.print_exc()
        code = 1
    if not isinstance(code, int):
        print(code, file=sys.stderr)
        code = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    load(sys.argv[1])
    assert threading.active_count() == 1
    gc.freeze()
    become(**serve())
    run()

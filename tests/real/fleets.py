"""Temporal's real development server on loopback, real workers, and a relay that can be cut or can speak TLS.

The first use installs Temporal's CLI under `.cache/temporal`. A part that is missing or broken fails the test.
"""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import threading
from contextlib import closing, suppress
from pathlib import Path

from filelock import FileLock

from far import Far
from homes import DROPLINE, processes_with, until

CACHE = Path(__file__).resolve().parents[2] / ".cache" / "temporal"


def temporal_program():
    CACHE.parent.mkdir(exist_ok=True)
    with FileLock(CACHE.with_suffix(".lock")):
        if not (program := CACHE / "bin" / "temporal").exists():
            assert shutil.which("micromamba"), "micromamba is not on PATH. Install it: it fetches Temporal's CLI."
            channel = ("--override-channels", "-c", "conda-forge")
            subprocess.run(["micromamba", "create", "-y", "-q", "-p", CACHE, *channel, "temporalio-cli"], check=True)
    return program


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


class Temporal:
    def __init__(self, folder, *, is_durable=False):
        self.program, self.port, self.log = temporal_program(), free_port(), folder / "temporal.log"
        self.address = f"127.0.0.1:{self.port}"
        self._options = ["--db-filename", folder / "temporal.db"] if is_durable else []
        for side in ("Read", "Write"):  # as a production server has by default
            self._options += ["--dynamic-config-value", f"matching.numTaskqueue{side}Partitions=4"]
        self.start()

    def start(self):
        argv = [self.program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        with self.log.open("wb") as log:
            self.process = subprocess.Popen([*argv, *self._options], stdout=log, stderr=log)
        until(lambda: self.address in self.log.read_text().replace("localhost", "127.0.0.1"), self.log.read_text, 120)

    def close(self):
        self.process.kill()
        self.process.wait()

    def ask(self, *arguments):
        argv = [self.program, *arguments, "--address", self.address, "--output", "json"]
        return json.loads(subprocess.run(argv, capture_output=True, check=True).stdout or "[]")

    def workflows(self, mentioning=""):
        """How each stands, by its id."""
        rows = {row["execution"]["workflowId"]: row["status"] for row in self.ask("workflow", "list")}
        return {name: status.rpartition("_")[2].lower() for name, status in rows.items() if mentioning in name}


class Relay:
    """From a port of its own to `port`, both on loopback. With `tls`, it speaks that to its clients."""

    def __init__(self, port, tls=None):
        self.heard, self._to, self._writers = bytearray(), port, set()
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._join, "127.0.0.1", 0, ssl=tls))
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    async def _join(self, reader, writer):
        with closing(writer), suppress(OSError):
            answers, onward = await asyncio.open_connection("127.0.0.1", self._to)
            self._writers |= {writer, onward}
            await asyncio.gather(self._copy(reader, onward, self.heard), self._copy(answers, writer, bytearray()))

    async def _copy(self, reader, writer, copy):
        with closing(writer), suppress(OSError):
            while data := await reader.read(1 << 16):
                copy += data
                writer.write(data)
                await writer.drain()

    def cut(self):
        while self._writers:
            self._loop.call_soon_threadsafe(self._writers.pop().transport.abort)

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self.cut()


class Fleet(Far):
    """Its workers have nothing of the home's but a pass. The first has the HOME that the machine suite looks in."""

    def __init__(self, home, temporal, *, has_relay=True, key_file=None):
        super().__init__(home)
        self.temporal, self.port, self.workers = temporal, free_port(), {}
        self.relay = Relay(self.port) if has_relay else None
        self.address = self.relay.address if has_relay else f"127.0.0.1:{self.port}"
        self.pass_ = self.folder / "pass"
        self._key = {"key_file": str(key_file)} if key_file else {}
        self.connect()
        self.configure()
        home.dropline("fleet", "pass", self.pass_)

    def settings(self):
        return {"fleet": ["linux"]}

    def connect(self, **temporal):
        temporal = {"address": self.temporal.address} | temporal
        ends = {"listen": f"127.0.0.1:{self.port}", "advertise": self.address}
        self.home.configure(fleet={"temporal": temporal} | ends | self._key)

    def add_worker(self, name="user", *options, labels="linux", capacity=2, env=(), program=DROPLINE):
        (user := self.folder / name).mkdir(exist_ok=True)
        env = {"HOME": str(user), "PATH": self.home.env["PATH"], "WHERE": name} | dict(env)
        given = ["--pass", self.pass_, "--temporal", self.temporal.address, "--name", name, "--label", labels]
        with (self.folder / f"{name}.log").open("w") as log:
            argv = [*program, "worker", *given, f"--capacity={capacity}", *options]
            self.workers[name] = subprocess.Popen(argv, env=env, cwd=user, stdout=log, stderr=log)
        until(lambda: "serves the fleet" in self.said(name), lambda: self.said(name), 120)
        return self.workers[name]

    def said(self, name="user"):
        return (self.folder / f"{name}.log").read_text()

    def hubs(self):
        return processes_with(f"dropline.fleet.hub {self.home.root}/")

    def sleep(self):
        self.workers["user"].terminate()
        assert self.workers["user"].wait(60) == 0, self.said()

    def wake(self):
        self.add_worker()

    def cut(self):
        self.relay.cut()

    def close(self):
        for worker in self.workers.values():
            worker.kill()
            worker.wait()
        for pid in self.hubs():  # one that this process asked for would wait a minute for its next call
            with suppress(ProcessLookupError):
                os.kill(pid, 9)
        if self.relay:
            self.relay.close()
        log = self.home.root / "state/machines/fleet.log"
        for text in (*map(self.said, self.workers), log.read_text() if log.exists() else ""):
            assert "Traceback" not in text, text

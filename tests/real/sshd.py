"""A real sshd on loopback, with keys, known hosts, an SSH config and a HOME of its own."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

from dropline import programs
from far import Far
from homes import until


def make_key(path):
    for old in (path, path.with_suffix(".pub")):
        old.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)


class OverSsh(Far):
    def __init__(self, home):
        super().__init__(home)
        self.program = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
        assert self.program, "sshd is missing. `make test-real` installs it."
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)  # as root it needs this empty folder, which its service would make
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.config, self.known_hosts, self.log = (self.folder / name for name in ("config", "known_hosts", "log"))
        for key in ("host", "key"):
            make_key(self.folder / key)
        self.trust()
        # It asks for all that Dropline must refuse.
        self.config.write_text(
            f"Host box\nHostName 127.0.0.1\nPort {self.port}\nIdentityFile {self.folder}/key\nIdentitiesOnly yes\n"
            f"UserKnownHostsFile {self.known_hosts}\nGlobalKnownHostsFile /dev/null\n"
            "ForwardAgent yes\nStrictHostKeyChecking no\nRequestTTY force\n"
        )
        passed = {name: value for name, value in os.environ.items() if name == "PATH" or name.startswith("PIP_")}
        profile = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in passed.items())
        (self.user / ".profile").write_text(f"{profile}export WHERE=box\nprintf 'A chatty profile'\n")
        home.env.pop("SSH_AUTH_SOCK", None)
        self.server = None
        self.wake()

    def settings(self):
        return {"ssh": "box", "ssh_config": str(self.config), "python": sys.executable}

    def trust(self):
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {(self.folder / 'host.pub').read_text()}")

    def wake(self):
        options = {"ListenAddress": "127.0.0.1", "AuthorizedKeysFile": self.folder / "key.pub", "StrictModes": "no"}
        options |= {"UsePAM": "no", "PidFile": "none", "PermitUserRC": "no", "SetEnv": f"HOME={self.user}"}
        argv = [self.program, "-D", "-E", self.log, "-f", os.devnull, "-h", self.folder / "host", "-p", str(self.port)]
        self.log.write_text("")
        argv += [f"-o{name}={value}" for name, value in options.items()]
        self.server = subprocess.Popen(argv, start_new_session=True)
        until(lambda: "Server listening" in self.log.read_text(), self.log.read_text)

    def signal(self, number):
        """To the sshd processes that hold its connections, and to nothing that they have started."""
        for member in programs.family_of(self.server.pid)[1:]:
            with suppress(OSError), open(f"/proc/{member.pid}/comm") as name:
                if name.read().startswith("sshd"):
                    os.kill(member.pid, number)

    def cut(self):
        self.signal(signal.SIGKILL)

    def sleep(self):
        if self.server.poll() is None:
            self.cut()
            self.server.kill()
            self.server.wait()

    close = sleep

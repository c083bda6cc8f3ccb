"""The machines that the machine suite runs on. Each is called "box" in the home's configuration."""

import os
import shlex
import signal
import sys
from contextlib import suppress


class Here:
    """The home's own machine. Another kind overrides all of this, and adds `cut`, `sleep` and `wake`."""

    name = ""

    def __init__(self, home):
        self.home = home
        self.state = home.root / "state"

    def workspaces(self):
        return sorted(self.state.glob("workspaces/*"))

    def close(self):
        pass


class Far(Here):
    name = "box"

    def __init__(self, home):
        self.home = home
        self.folder = home.folder / "box"
        self.user = self.folder / "user"  # its HOME
        self.user.mkdir(parents=True)

    def configure(self, **settings):
        self.home.configure(machines={"box": self.settings() | settings}, repo={"machine": "box"})

    def workspaces(self):
        return sorted(self.user.glob(".local/share/dropline/homes/*/workspaces/*"))


class Piped(Far):
    """The far side over plain pipes, with an environment of its own."""

    def __init__(self, home):
        super().__init__(home)
        self.path = home.env["PATH"]
        self.configure()

    def settings(self):
        far = ["env", "-i", f"HOME={self.user}", f"PATH={self.path}", "WHERE=box", sys.executable]
        script = f"[ ! -e $0/asleep ] || {{ echo It is asleep >&2; exit 1; }}; echo $$ >$0/pid; exec {shlex.join(far)}"
        return {"run": ["sh", "-c", f"{script} -I -m dropline.machines.far", str(self.folder)]}

    def sleep(self):
        (self.folder / "asleep").touch()

    def wake(self):
        (self.folder / "asleep").unlink()

    def signal(self, number):
        with suppress(ProcessLookupError):
            os.kill(int((self.folder / "pid").read_text()), number)

    def cut(self):
        self.signal(signal.SIGKILL)

"""The texts that keep a home running under systemd, launchd or cron. Pure."""

import hashlib
import math
import os
import plistlib
import re
import shlex
import sys
from pathlib import Path

from dropline.home import Home
from dropline.scheduler.liveness import UNIT_VARIABLE

# One file of variables, in one syntax, for all three: launchd and cron have no such file of their own.
_WITH_VARIABLES = 'set -a; if [ -r "$0" ]; then . "$0"; fi; exec "$@"'
_PATROL = ("patrol", "--quiet")


def variables_file(home: Home) -> Path:
    return home.state / "service.env"


def command(home: Home, *arguments: str) -> list[str]:
    dropline = [sys.executable, "-P", "-m", "dropline_scripts", "--home", str(home.root)]
    return ["/bin/sh", "-c", _WITH_VARIABLES, str(variables_file(home)), *dropline, *arguments]


def name_of(home: Home) -> str:
    """Two homes whose folders have one name get different units."""
    plain = re.sub(r"[^a-z0-9]+", "-", home.root.name.lower())[:40].strip("-")
    return "-".join(filter(None, ["dropline", plain, hashlib.sha256(os.fsencode(home.root)).hexdigest()[:6]]))


def restart_commands(manager: str, name: str) -> list[list[str]]:
    if manager == "launchd":
        return [["launchctl", "kickstart", f"gui/{os.getuid()}/{name}"]]
    return [["systemctl", "--user", verb, name] for verb in ("reset-failed", "restart")]


def systemd(home: Home, path: str, every: float) -> dict[str, bytes]:
    name, about = name_of(home), str(home.root).replace("%", "%%").replace("\\", "/")

    def service(*arguments: str) -> str:
        words = " ".join(_quoted(word).replace("$", "$$") for word in command(home, *arguments))
        return f"ExecStart={words}\nEnvironment={_quoted(f'PATH={path}')}"

    texts = {
        f"{name}.service": f"""[Unit]
Description=Dropline's scheduler for {about}
StartLimitIntervalSec=600
StartLimitBurst=5

[Service]
{service("run")}
Environment="{UNIT_VARIABLE}=systemd {name}.service"
Restart=on-failure
RestartSec=5
# A restart does not fix the configuration.
RestartPreventExitStatus=2
# SIGTERM goes to the scheduler alone, which then stops the agents without counting their attempts.
KillMode=mixed
# An agent that runs out of memory must not take the line with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
""",
        f"{name}-patrol.service": f"""[Unit]
Description=Dropline's patrol of {about}
StartLimitIntervalSec=0

[Service]
Type=oneshot
{service(*_PATROL)}
TimeoutStartSec=20min
# A scheduler that was started by hand, and is restarted from here, must outlive the patrol.
KillMode=process
""",
        f"{name}-patrol.timer": f"""[Unit]
Description=Timer for Dropline's patrol of {about}

[Timer]
OnActiveSec={math.ceil(every)}
OnUnitInactiveSec={math.ceil(every)}
AccuracySec=1

[Install]
WantedBy=timers.target
""",
    }
    return {file: text.encode() for file, text in texts.items()}


def _quoted(word: str) -> str:
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'


def launchd(home: Home, path: str, every: float) -> dict[str, bytes]:
    name = name_of(home)

    def job(label: str, arguments: list[str], variables: dict[str, str], **keys: object) -> bytes:
        common = {"Label": label, "ProgramArguments": arguments, "EnvironmentVariables": {"PATH": path, **variables}}
        return plistlib.dumps({**common, "RunAtLoad": True, "StandardErrorPath": f"{home.state}/{label}.log", **keys})

    return {
        f"{name}.plist": job(
            name, command(home, "run"), {UNIT_VARIABLE: f"launchd {name}"}, KeepAlive={"SuccessfulExit": False}
        ),
        f"{name}-patrol.plist": job(
            f"{name}-patrol", command(home, *_PATROL), {}, StartInterval=math.ceil(every), AbandonProcessGroup=True
        ),
    }


def crontab(home: Home, path: str, every: float) -> str:
    def entry(when: str, *arguments: str) -> str:
        words = shlex.join(command(home, *arguments)).replace("%", "\\%")  # or cron would end the command there
        return f"{when} {words} >/dev/null"

    minutes = max(round(every / 60), 1)
    if minutes == 1:
        when = "* * * * *"
    elif minutes < 60:
        when = f"*/{minutes} * * * *"
    else:
        when = "0 * * * *"
    return "\n".join([f"PATH={path}", entry("@reboot", "run"), entry(when, *_PATROL)])

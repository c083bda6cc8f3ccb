"""Forked commands find much already loaded, which could hide a circle of imports that another order runs into."""

import subprocess
import sys

EACH_ALONE = """
import importlib.util, os, pathlib, pkgutil, filelock, jinja2, psutil, dropline_scripts.cli
for package in ("dropline_scripts.commands", "dropline.agents", "dropline.channels"):
    folder = pathlib.Path(importlib.util.find_spec(package.partition(".")[0]).origin).parent
    for module in pkgutil.iter_modules([str(folder.joinpath(*package.split(".")[1:]))], f"{package}."):
        if not os.fork():
            importlib.import_module(module.name)
            os._exit(0)
        print(module.name, os.wait()[1], flush=True)
"""


def test_each_command_and_kind_can_be_the_first_thing_imported():
    done = subprocess.run([sys.executable, "-P", "-c", EACH_ALONE], capture_output=True, text=True, check=True)
    assert "dropline_scripts.commands.status 0" in done.stdout
    assert "dropline.channels.files 0" in done.stdout
    assert done.stderr == ""

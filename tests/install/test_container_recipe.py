"""The container's recipe, as far as it can be tried without a container."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_files_that_the_container_recipe_copies_make_a_whole_package(tmp_path):
    recipe, kept = (ROOT / "Containerfile").read_text(), (ROOT / ".dockerignore").read_text()
    for sources in re.findall(r"(?m)^COPY (.*) \S+$", recipe):
        for name in sources.split():
            assert f"!{name}" in kept
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    install = ["pip", "install", "-q", "--no-deps", "--no-compile", "--target", tmp_path / "site", tmp_path]
    subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
    assert (tmp_path / "site/bin/dropline").exists()
    assert (tmp_path / "site/dropline_prompts/ticket/assignment.md").exists()

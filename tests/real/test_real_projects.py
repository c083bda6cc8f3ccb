"""On real projects, `init`, `doctor` and a ticket pass with the file that `init` wrote."""

import re

import pytest
import yaml

from dropline import config
from homes import OBEDIENT
from real import projects

pytestmark = pytest.mark.timeout(3600)

FAILS_ON_THE_BASE = {"attrs": "test_wrapped_annotation"}
REDIS = '    services: {redis: {run: "redis-server --port 6379 --dir /tmp", ready: "redis-cli ping"}}\n'


def finish(home, name, request):
    home.drop(name, request)
    home.dropline("run", "--until-idle", timeout=2100)
    return home.task(name)


@pytest.mark.parametrize("name", projects.PROJECTS)
def test_init_doctor_and_a_fix_with_a_test_pass_with_an_unedited_file(home, tmp_path, name):
    remote, fix = projects.remote(name, tmp_path / "project"), projects.PROJECTS[name].fix
    home.env = projects.environment(name)
    path = home.root / "dropline.yaml"
    path.unlink()
    home.dropline("init", "--repo", remote.path, "--run", OBEDIENT)
    if name == "rq":  # its source package has no workflow to tell of Redis
        path.write_text(re.sub(r"(?m)^(?=    verify:)", REDIS, path.read_text()))
    [repo] = config.load(path).repos.values()
    assert repo.verify_files or name == "strsim"

    red = FAILS_ON_THE_BASE.get(name)
    said = home.dropline("doctor", timeout=900).stdout
    assert re.search(rf"(?ms)^note +verify remote.*{red}" if red else r"(?m)^ok +verify remote", said), said

    done = finish(home, "fix.md", projects.request(name, with_test=True))
    assert (done.folder, done["checks"]) == ("5-done", "base_failing" if red else "passed"), done
    assert set(home.changed("fix.md")) == {fix.source, fix.test_file}

    # Without the fix its test fails. So a check runs its own checkout's code, and `verify_files` runs what it is given.
    settings = yaml.safe_load(path.read_text()) | {"repairs": 0}
    if repo.verify_files:
        settings["repos"]["remote"]["verify"] = repo.verify_files.replace("{files}", fix.test_file)
    path.write_text(yaml.safe_dump(settings))
    command = projects.fix_command(name, with_fix=False, with_test=True)
    failed = finish(home, "test-alone.md", f"Add only the test.\n\n$ {command}\n")
    assert failed.folder == "8-error", failed
    assert fix.test_name in failed.text

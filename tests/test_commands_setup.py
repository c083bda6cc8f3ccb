"""`init` and `doctor`."""

import re

import pytest
import yaml

from dropline import config
from dropline_scripts.commands import guess as guesses
from dropline_scripts.commands.guess import Toolchains, guess
from dropline_scripts.commands.init import name_for, render
from homes import Remote, git
from model_server import ModelServer, error, say

AGENT = 'agents:\n  default: {kind: command, run: "echo x > new.txt"}\n'


def verdicts(done):
    return {subject: verdict for verdict, subject in re.findall(r"(?m)^(\w+) +([\w ]+):", done.stdout)}


def test_init_makes_a_home_that_works_whatever_the_path_and_the_branch_are_called(home, tmp_path):
    remote = Remote(tmp_path / "it's: #1 {x}", {"Makefile": "test:\n\ttest -f new.txt\n"}, branch="#no,{1.0}")
    home.dropline("init", "new", "--repo", remote.path.relative_to(tmp_path), cwd=tmp_path)
    path = tmp_path / "new" / "dropline.yaml"
    [repo] = yaml.safe_load(path.read_text())["repos"].values()
    assert (repo["url"], repo["base"], repo["verify"]) == (str(remote.path), "#no,{1.0}", "make test")
    assert repo["protected"] == [".github/**"]
    assert "setup_network" not in repo
    path.write_text(path.read_text() + AGENT)
    for command in (["add", "Add a file", "--auto-approve"], ["run", "--until-idle"]):
        home.dropline(*command, cwd=path.parent)
    assert len(remote.branches()) == 2


def test_init_never_overwrites_a_configuration(home):
    before = (home.root / "dropline.yaml").read_text()
    assert "exists" in home.dropline("init", "--repo", home.remote.path, code=1).stderr
    assert (home.root / "dropline.yaml").read_text() == before


@pytest.mark.parametrize(("url", "message"), [("./nowhere", "there is no"), ("https://me:pw@127.0.0.1/a", "secrets")])
def test_init_refuses_an_unusable_url_and_writes_nothing(home, url, message):
    assert message in home.dropline("init", "new", "--repo", url, code=2).stderr
    assert not (home.root / "new").exists()


def test_init_still_writes_a_configuration_when_the_remote_cannot_be_read(home, tmp_path):
    git(tmp_path, "init", "-q", "--bare", "empty.git")
    assert "nothing could be guessed" in home.dropline("init", "new", "--repo", tmp_path / "empty.git").stderr
    assert config.load(home.root / "new" / "dropline.yaml").repos["empty"].base is None


def test_the_commented_examples_are_valid_once_uncommented(tmp_path):
    text = render(name_for("git@example.com:acme/shop.git"), "git@example.com:acme/shop.git", "", guess({}, None), [])
    loaded = config.parse(re.sub(r"(?m)^( *)# (?= *[a-z_]+:( |$))", r"\1", text), tmp_path)
    assert loaded.repos["shop"].setup_network
    assert loaded.models["worker"].api_key_env
    assert loaded.agents["default"].kind == "command"


@pytest.mark.parametrize(
    ("files", "setup", "verify"),
    [
        ({"uv.lock": 'name = "pytest"', "pyproject.toml": ""}, "uv sync --frozen", "uv run --no-sync pytest -q"),
        ({"requirements.txt": "", "pyproject.toml": "not toml"}, "-r requirements.txt pytest", "-m pytest"),
        ({"pyproject.toml": '[project.optional-dependencies]\ntests = ["x"]'}, "-e '.[tests]'", "-m pytest"),
        ({"pyproject.toml": '[dependency-groups]\ndev = ["x>=1"]'}, "'x>=1'", "-m pytest"),
        ({"package.json": '{"scripts": {"test": "jest"}}', "package-lock.json": ""}, "npm ci", "npm test"),
        ({"Cargo.toml": ""}, "ln -sfn '/my home/.rustup' ~/.rustup", "cargo test --offline"),
        ({"go.mod": ""}, "go mod download", "go test ./..."),
    ],
)
def test_a_guessed_setup_is_written_with_its_network(tmp_path, files, setup, verify):
    guessed = guess(files, Toolchains(rustup="/my home/.rustup"))
    repo = config.parse(render("app", "/app", "main", guessed, []), tmp_path).repos["app"]
    assert setup in repo.setup
    assert verify in repo.verify
    assert repo.setup_network


def test_a_guessed_read_leaves_out_the_credentials_beside_a_toolchain(tmp_path, monkeypatch):
    programs = [".cargo/bin/cargo", ".cargo/bin/rustc", ".nvm/v22/bin/node"]
    secrets = [".cargo/credentials.toml", ".nvm/v22/etc/npmrc", ".npmrc"]
    for name in (*programs, *secrets, ".rustup/toolchains/stable"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}/.cargo/bin:{tmp_path}/.nvm/v22/bin")
    monkeypatch.delenv("RUSTUP_HOME", raising=False)
    read = [path for name in ("Cargo.toml", "package.json") for path in guess({name: ""}, guesses.installed()).read]
    assert [name for name in (*programs, *secrets) if any(map((tmp_path / name).is_relative_to, read))] == programs


def test_doctor_passes_a_sound_home_and_pushes_nothing(home):
    with ModelServer(lambda request: say("Hello")) as server:
        home.configure(models={"worker": {"base_url": server.url, "model": "small"}})
        found = verdicts(home.dropline("doctor"))
    assert set(found.values()) == {"ok"}
    assert {"git", "sandbox", "remote app", "agent default", "model worker", "verify app"} <= set(found)
    assert list(home.remote.branches()) == ["main"]


def test_doctor_runs_every_check_and_gives_each_failure_its_fix(home):
    home.remote.commit({".gitattributes": "*.bin filter=lfs\n"})
    home.config["repos"]["gone"] = {"url": str(home.folder / "gone.git")}
    with ModelServer(lambda request: error(401, "bad key")) as server:
        home.configure(
            repo={"verify": "no-such-tool"},
            agents={"default": {"kind": "command", "run": ["no-such-agent"]}},
            models={"worker": {"base_url": server.url, "model": "small"}},
        )
        done = home.dropline("doctor", code=1)
    failed = {subject for subject, verdict in verdicts(done).items() if verdict == "FAIL"}
    assert failed == {"agent default", "model worker", "verify app", "remote gone"}
    for fix in ("Install it", "api_key_env", "add its folder to `read`", "Check `url`", "LFS files are left unfetched"):
        assert fix in done.stdout


def test_doctor_names_missing_programs_and_a_broken_configuration(home):
    found = verdicts(home.dropline("doctor", env=home.env | {"PATH": str(home.folder)}, code=1))
    assert (found["git"], found["sandbox"], found["verify app"]) == ("FAIL", "FAIL", "skip")
    home.configure(wokers=1)
    found = verdicts(home.dropline("doctor", code=2))
    assert (found["config"], found["sandbox"]) == ("FAIL", "ok")

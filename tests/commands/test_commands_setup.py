"""Setting up: `init`, the shortest configuration, `doctor` and cron."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from dropline import config
from dropline_scripts.commands import guess as guesses
from dropline_scripts.commands.guess import Guess, Toolchains, guess
from dropline_scripts.commands.init import name_for, render, worker_lines
from homes import Remote, git
from model_server import ModelServer, call, error, in_turn, say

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


def test_each_commented_choice_is_valid_once_uncommented(tmp_path):
    text = render(name_for("git@example.com:acme/shop.git"), "git@example.com:acme/shop.git", "", Guess(), [], [])
    choices = re.findall(r"(?m)^# ((?:models|agents): .*)", text)
    loaded = [config.parse(text.replace("# verify", "verify") + choice, tmp_path) for choice in choices]
    assert [each.agents["default"].kind for each in loaded] == ["builtin", "claude", "command"]
    assert loaded[0].repos["shop"].verify == "make test"


def test_init_with_a_model_needs_no_editing_and_stays_short(home, tmp_path):
    plan = call("plan", criteria=[{"quote": "Write a greeting", "check": "It is there."}])
    write = call("create", path="hello.txt", content="Hello\n")
    with ModelServer(in_turn(plan, write, call("finish", status="done", summary="Wrote it."))) as server:
        options = ["--model", "small,1.0", "--base-url", server.url, "--api-key-env", "SMALL_KEY"]
        assert "export SMALL_KEY=" in home.dropline("init", "new", "--repo", home.remote.path, *options).stdout
        new = home.root / "new"
        (new / "queues/1-inbox/hello.md").write_text("Write a greeting.\n")
        home.dropline("run", "--until-idle", cwd=new, env=home.env | {"SMALL_KEY": "not-a-real-key"})
    assert server.requests[0].body["model"] == "small,1.0"
    assert "+Hello" in (new / "queues/5-done/hello.md").read_text()
    first, *rest = (new / "dropline.yaml").read_text().splitlines()
    assert len(rest) <= 7
    schema = json.loads((new / first.removeprefix("# yaml-language-server: $schema=")).read_text())
    jsonschema.validate(yaml.safe_load("\n".join(rest)), schema)


@pytest.mark.parametrize(
    ("options", "kind", "model"),
    [
        ({"agent": "Claude", "login": True}, "claude", ""),
        ({"agent": "codex", "model": "m", "base_url": "http://127.0.0.1/v1"}, "codex", "worker"),
        ({"run": "fix a, b: {c} # d"}, "command", ""),
        ({"run": "fix", "model": "m", "base_url": "http://127.0.0.1/v1"}, "command", "worker"),
    ],
)
def test_inits_options_become_the_default_agent(tmp_path, options, kind, model):
    agent = config.parse(render("app", "/app", "", Guess(), [], worker_lines(options)), tmp_path).agents["default"]
    assert (agent.kind, agent.model) == (kind, model)
    assert agent.run[-1] == options.get("run", kind)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--model", "m"], "both --model NAME and --base-url"),
        (["--agent", "codex"], "or --login"),
        (["--agent", "builtin"], "needs --model and --base-url.\n"),
        (["--run", "fix", "--login"], "has no subscription"),
        (["--agent", "cluade"], 'Did you mean "claude"?'),
        (["--model", "m", "--base-url", "http://127.0.0.1/v1/chat/completions"], 'leave out "/chat/completions"'),
        (["--model", "m", "--base-url", "http://127.0.0.1/v1/messages/"], 'leave out "/messages/"'),
        (["--login"], "goes with --agent"),
        (["--agent", "codx", "--login"], 'Did you mean "codex"?'),
        (["--model", "m", "--base-url", "http://127.0.0.1/v1", "--api-key-env", "sk-12345"], "not the key"),
    ],
)
def test_init_refuses_options_that_would_not_work_and_writes_nothing(home, options, message):
    said = home.dropline("init", "new", "--repo", home.remote.path, *options, code=2).stderr
    assert message in said
    assert "sk-12345" not in said
    assert not (home.root / "new").exists()


def test_an_agent_given_to_init_is_found_from_the_home_and_doctor_misses_it_once_it_is_gone(home):
    (program := home.folder / "agent.sh").touch(0o755)
    home.dropline("init", "new", "--repo", home.remote.path, "--run", "./agent.sh --fast", cwd=home.folder)
    assert config.load(home.folder / "new/dropline.yaml").agents["default"].run == [str(program), "--fast"]
    program.unlink()
    assert verdicts(home.dropline("doctor", cwd=home.folder / "new", code=1))["agent default"] == "FAIL"


def test_init_makes_no_home_in_a_persons_checkout_unasked(home):
    assert "in the repository" in home.dropline("init", "--repo", ".", cwd=home.remote.clone, code=2).stderr
    assert git(home.remote.clone, "status", "--porcelain") == ""


def test_two_lines_are_a_whole_configuration_and_drop_and_move_a_whole_interface(home):
    (home.root / "dropline.yaml").write_text(
        f"repos: {{app: {home.remote.path}}}\nagents: {{default: {{kind: command, run: [touch, new.txt]}}}}\n"
    )
    commit = home.finish("a.md", "Add a file.\n")["commit"]
    home.move("a.md", "6-approved")
    home.run()
    assert home.remote.tip(f"dropline/{home.task('a.md')['id']}") == commit


def test_the_manuals_crontab_drives_the_line_with_nothing_but_what_cron_gives(home):
    table = re.search(r"(?s)```crontab\n(.*?)```", (Path(__file__).parents[2] / "docs/operating.md").read_text())[1]
    table = table.replace("/path/to/venv/bin", os.path.dirname(sys.executable)).replace("/path/to/home", str(home.root))
    bare = {"PATH": "/usr/bin:/bin", "HOME": str(home.folder)} | dict(re.findall(r"(?m)^(\w+)=(.*)", table))
    home.drop("a.md", "#auto-approve\n$ echo three >> a.txt\n")
    for command in re.findall(r"(?m)^(?:\S+ ){5}(.*)", table):
        done = subprocess.run(["/bin/sh", "-c", command], env=bare, cwd=home.folder, capture_output=True, check=True)
        assert done.stdout + done.stderr == b"", "cron would mail this"
    assert home.task("a.md").folder == "7-pushed"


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
    repo = config.parse(render("app", "/app", "main", guessed, [], []), tmp_path).repos["app"]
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


def test_doctor_names_what_verify_leaves_for_an_agent_to_commit_and_not_what_setup_makes(home):
    home.remote.commit({".gitignore": "*.o\n"})
    home.configure(repo={"setup": "mkdir deps; touch deps/a", "verify": "touch deps/b test.o test_program"})
    done = home.dropline("doctor")
    assert verdicts(done)["verify app"] == "note"
    assert "git does not ignore: test_program\n" in done.stdout
    home.configure(repo={"setup": "false"})
    assert "setup `false` exited with 1" in home.dropline("doctor", code=1).stdout


def test_doctor_fails_a_delivery_to_a_base_that_is_checked_out(home):
    home.configure(repo={"url": str(home.remote.clone), "deliver": "base"})
    assert "main is checked out" in home.dropline("doctor", code=1).stdout
    git(home.remote.clone, "switch", "-qc", "mine")
    home.dropline("doctor")


def test_doctor_runs_every_check_and_gives_each_failure_its_fix(home):
    home.remote.commit({".gitattributes": "*.bin filter=lfs\n"})
    home.config["repos"]["gone"] = {"url": str(home.folder / "gone.git")}
    home.env["SMALL_KEY"] = key = "a-key-that-the-server-echoes"
    with ModelServer(lambda request: error(401, f"bad key {key}")) as server:
        home.configure(
            repo={"verify": "no-such-tool"},
            agents={"default": {"kind": "command", "run": ["no-such-agent"]}},
            models={"worker": {"base_url": server.url, "model": "small", "api_key_env": "SMALL_KEY"}},
        )
        done = home.dropline("doctor", code=1)
    assert key not in done.stdout + done.stderr
    failed = {subject for subject, verdict in verdicts(done).items() if verdict == "FAIL"}
    assert failed == {"agent default", "model worker", "verify app", "remote gone"}
    for fix in ("Install it", "SMALL_KEY", "add its folder to `read`", "Check `url`", "LFS files are left unfetched"):
        assert fix in done.stdout


def test_doctor_names_missing_programs_and_a_broken_configuration(home):
    found = verdicts(home.dropline("doctor", env=home.env | {"PATH": str(home.folder)}, code=1))
    assert (found["git"], found["sandbox"], found["verify app"]) == ("FAIL", "FAIL", "skip")
    home.configure(wokers=1)
    found = verdicts(home.dropline("doctor", code=2))
    assert (found["config"], found["sandbox"]) == ("FAIL", "ok")

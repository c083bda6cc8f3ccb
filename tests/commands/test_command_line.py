"""`--help`, the Tab key, and the commands that SETUP.md gives."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml
from click.shell_completion import ShellComplete

from dropline import config
from dropline_scripts import cli
from dropline_scripts.commands.init import worker_lines
from homes import DROPLINE, until

ROOT = Path(__file__).parents[2]
SETUP = (ROOT / "SETUP.md").read_text()
COMMANDS = cli.dropline.list_commands(click.Context(cli.dropline))


def test_help_fits_a_screen_leads_with_the_simple_path_and_names_every_command(home):
    text = home.dropline("--help").stdout
    places = [text.index(words) for words in ("> queues/1-inbox", "mv queues/5-done", "grep ", "  init ", "gate")]
    assert places == sorted(places)
    assert len(text.splitlines()) <= 32
    assert set(COMMANDS) <= set(re.findall(r"\w+", text))
    assert [cli.dropline.get_command(None, name).name for name in COMMANDS] == COMMANDS
    assert home.dropline("help", "add").stdout.startswith("Usage: dropline add")


def offered(*words):
    *before, begun = map(str, words)
    found = ShellComplete(cli.dropline, {}, "dropline", "").get_completions(before, begun)
    return [item.value for item in found]


def test_each_command_is_offered_what_it_can_act_on(home, monkeypatch):
    monkeypatch.delenv("DROPLINE_HOME", raising=False)
    home.configure(channels={"nightly": {"kind": "files"}})
    for folder, name in (("5-done", "done.md"), ("8-error", "failed.md"), ("4-working", "busy.md")):
        home.drop(name, "Do it.", folder)
    for name in ("$(touch x).md", "-rf.md", "a\nplain,b.md", ".done.md.swp"):
        home.drop(name, "Do it.", "5-done")
    monkeypatch.chdir(home.folder)
    assert offered("show", "") == offered("fetch", "") == []
    assert offered("--home", home.root, "show", "") == ["busy.md", "done.md", "failed.md"]
    assert offered("approve", "--home", home.root, "") == ["done.md"]
    monkeypatch.chdir(home.queue("5-done"))
    assert (offered("retry", ""), offered("stop", ""), offered("logs", "f")) == (
        ["failed.md"],
        ["busy.md"],
        ["failed.md"],
    )
    assert (offered("fetch", ""), offered("add", "--repo", "")) == (["nightly"], ["app"])
    assert offered("init", "--agent", "c") == ["claude", "codex", "command"]
    assert (offered("ret"), offered("--h")) == (["retry"], ["--home", "--help"])
    home.configure(wokers=1)
    assert offered("fetch", "") == []


def test_tab_completes_in_a_real_bash_and_is_silent_outside_a_home(home):
    home.configure(channels={"nightly": {"kind": "files"}})
    home.drop("pad the minutes.md", "Do it.", "5-done")
    typed = home.folder / "typed"
    startup = home.folder / "bashrc"
    # With the function in the command's place, Enter records the arguments that Tab has made.
    startup.write_text(
        f"PS1='> '\ndropline() {{ printf '[%s]' \"$@\" >>{typed}; echo >>{typed}; }}\n"
        + home.dropline("completion", "bash").stdout
    )
    env = home.env | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}", "HOME": str(home.folder)}

    def tmux(*arguments):
        command = ["tmux", "-S", home.folder / "tmux", "-f", os.devnull, *arguments]
        return subprocess.run(command, env=env, cwd=home.root, check=True, capture_output=True, text=True).stdout

    tmux("new-session", "-d", "bash", "--rcfile", startup, "-i")
    try:
        until(lambda: ">" in tmux("capture-pane", "-p"), every=0.1)
        lines = ["dropline appr\tpad\\ t\t", 'dropline show "pad \t', "dropline fetch n\t", "cd /\ndropline show p\t"]
        tmux("send-keys", "-l", "\n".join(lines) + "\n")
        until(lambda: typed.exists() and typed.read_text().count("\n") == len(lines), timeout=60)
        screen = tmux("capture-pane", "-p")
    finally:
        tmux("kill-server")
    task = "[pad the minutes.md]"
    assert typed.read_text().splitlines() == [f"[approve]{task}", f"[show]{task}", "[fetch][nightly]", "[show][p]"]
    assert all(line.startswith(">") for line in screen.splitlines() if line), screen


def blocks(language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", SETUP)


def test_setups_blocks_load_together_and_start_safe(tmp_path):
    loaded = config.parse("repos: {app: /app}\n" + "".join(blocks("yaml")), tmp_path)
    assert [len(channel.members) for channel in loaded.channels.values()] == [1]
    assert (loaded.triage.mode, loaded.workers, loaded.sandbox) == ("observe", 1, "auto")
    assert 0 < loaded.budget.task <= loaded.budget.day <= 5
    assert yaml.safe_load(blocks("yaml")[0]).keys() == {"workers", "budget"}


@pytest.mark.parametrize("line", sorted(set(re.findall(r"(?m)(?:^|\$ |`)dropline ([^`\n]+)", SETUP))))
def test_each_command_in_setup_is_one_that_the_command_line_takes(line):
    name, *arguments = shlex.split(line.partition("<<")[0])
    command = cli.dropline.get_command(None, name)
    assert command
    is_only_named = name == "approve" and not arguments
    command.make_context(name, ["TASK"] if is_only_named else arguments)


def test_setups_models_line_is_the_one_that_init_writes_with_a_price():
    options = {"base_url": "https://api.example.com/v1", "model": "NAME", "api_key_env": "VARIABLE"}
    (written,) = worker_lines(options)
    assert blocks("yaml")[1].startswith(written.removesuffix("}}") + ", price: ")


def test_setup_passes_on_the_persons_words_without_the_shell_acting_on_them(home):
    words = 'Make `touch ran` print "$HOME", and it\'s done. $(touch ran)'
    (block,) = (block for block in blocks("sh") if "dropline add" in block)
    script = f'dropline() {{ {shlex.join(DROPLINE)} "$@"; }}\n{block.replace("REQUEST", words)}'
    subprocess.run(["sh", "-ec", script], cwd=home.root, env=home.env, check=True, capture_output=True)
    assert words in home.task("first-task.md").text
    assert not (home.root / "ran").exists()


def test_setup_leaves_approving_pushing_and_keys_to_the_person():
    for_the_agent, for_the_person = "".join(blocks("sh")), "".join(blocks("console"))
    for step in ("dropline approve", "dropline run", "read -rs"):
        assert step in for_the_person
        assert step not in for_the_agent
    assert not re.search(r"6-approved|auto.approve|git push|KEY=", for_the_agent)


def test_setups_links_lead_to_pages_and_headings_that_exist():
    links = re.findall(r"\]\(([^#)]+)#?([^)]*)\)", SETUP)
    assert links
    for page, anchor in links:
        headings = re.findall(r"(?m)^#+ (.*)", (ROOT / page).read_text().replace("`", "").lower())
        assert anchor in ["", *(heading.replace(" ", "-") for heading in headings)]

"""`branch`, `sign`, `signoff` and `squash`, the commit message, and a remote that refuses."""

import subprocess
import tempfile
from pathlib import Path

import pytest

from dropline import config
from dropline.util.errors import BadText
from dropline.work.delivery import PushRejected
from dropline.work.messages import in_style
from homes import git, result

AUTHOR = "Ann Lee <ann@example.com>"
EDIT = "$ echo $DROPLINE_ROUND >> a.txt\n"
EACH_NEW = "while read old new ref; do for commit in $(git rev-list $new --not --all); do {}; done; done"


@pytest.fixture
def key(home):
    """The person's own, and a remote that takes only what it has signed."""
    path, settings = home.folder / "key", home.folder / "gitconfig"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    settings.write_text(f"[gpg]\nformat = ssh\n[user]\nsigningKey = {path}\nname = Bo\nemail = bo@example.com\n")
    home.env["GIT_CONFIG_GLOBAL"] = str(settings)
    (signers := home.folder / "signers").write_text(f"* {path.with_suffix('.pub').read_text()}")
    verify = f"git -c gpg.ssh.allowedSignersFile={signers} verify-commit $commit 2>/dev/null"
    home.remote.hook("pre-receive", EACH_NEW.format(f"{verify} || {{ echo Commits must be signed; exit 1; }}"))
    return path


def runs(home):
    return home.log("t.md").count("== agent:")


@pytest.mark.slow
def test_two_rounds_and_a_fix_by_hand_land_as_one_signed_commit(home, key):
    home.configure({"sign": True, "squash": True, "signoff": True, "deliver": "base"}, author=AUTHOR)
    base = home.remote.tip()
    assert "signing app: a commit was signed" in home.dropline("doctor").stdout
    home.finish("t.md", f"Count the rounds\n\n{EDIT}$ ! cat {key}\n")
    home.dropline("reply", "t", "Once more.")
    home.run()
    home.dropline("checkout", "t", mine := home.folder / "mine")
    for word in ("first", "second"):  # the second from a clone whose commit has been squashed since
        (mine / "b.txt").write_text(f"{word}\n")
        home.dropline("submit", mine)
        home.run()
    reviewed = home.task("t.md")["commit"]
    assert (home.approve("t.md").folder, home.remote.tip(), runs(home)) == ("7-pushed", reviewed, 2)
    assert git(home.remote.path, "log", "-1", "--format=%P %s") == f"{base} Count the rounds"
    trailers = git(home.remote.path, "log", "-1", "--format=%(trailers)")
    assert trailers.endswith(f"Co-authored-by: Bo <bo@example.com>\nSigned-off-by: {AUTHOR}")
    assert (home.remote.show("main", "a.txt"), home.remote.show("main", "b.txt")) == ("one\n1\n2", "second")

    home.dropline("reply", "t", "And again.")
    home.run()
    assert git(home.commits("t.md"), "rev-parse", "main^") == reviewed


def test_a_git_that_is_killed_while_it_signs_is_run_again_and_the_key_is_not_blamed(home, key):
    once, signer = home.folder / "once", home.folder / "signer"
    signer.write_text(f'#!/bin/sh\ntest -e {once} || {{ touch {once}; kill -9 $PPID; }}\nexec ssh-keygen "$@"\n')
    signer.chmod(0o755)
    git(home.folder, "config", "-f", home.env["GIT_CONFIG_GLOBAL"], "gpg.ssh.program", signer)
    home.configure({"sign": True}, backoff="0s")
    task = home.finish("t.md", EDIT)
    assert (task.folder, "git commit-tree was killed from outside" in task.text) == ("5-done", True)


@pytest.mark.slow
def test_a_persons_unsigned_commit_is_signed_and_keeps_its_author(home, key):
    home.configure({"sign": True})
    home.finish("t.md", EDIT)
    home.dropline("checkout", "t", mine := home.folder / "mine")
    (mine / "b.txt").write_text("mine\n")
    git(mine, "commit", "-qam", "Mine")
    home.dropline("submit", mine)
    home.run()
    assert git(home.remote.path, "log", "-1", "--format=%an %s", home.approve("t.md")["branch"]) == "Tester Mine"


@pytest.mark.slow
def test_a_refusal_shows_the_remotes_words_and_the_setting_and_the_retry_needs_no_agent(home, key):
    home.finish("t.md", f"Count\n\n{EDIT}$ {result('done', 'As asked.')}\n")
    home.dropline("checkout", "t", mine := home.folder / "mine")
    (mine / "b.txt").write_text("mine\n")
    home.dropline("submit", mine)
    home.run()
    refused = home.approve("t.md")
    assert (refused.folder, "Commits must be signed" in refused["reason"]) == ("8-error", True)
    assert "Set `sign: true`" in refused.text
    home.configure({"sign": True})
    home.dropline("retry", "t")
    home.run()
    assert (home.task("t.md").folder, home.task("t.md")["commit"] == refused["commit"]) == ("5-done", False)
    message = git(home.commits("t.md"), "log", "-1", "--format=%B", "main")
    assert message.startswith("Count\n\nAs asked.\n")
    assert message.endswith("Co-authored-by: Bo <bo@example.com>")
    remade = home.task("t.md")
    assert ("Submitted by hand:" in remade.text, "The agent's summary" in remade.text) == (True, False)
    assert (remade["ran"], "by hand" in message) == ("no agent", False)
    assert (home.approve("t.md").folder, runs(home)) == ("7-pushed", 1)


@pytest.mark.parametrize(
    ("says", "subject"),
    [
        ("$ echo Count round $DROPLINE_ROUND\n", "Count round 2"),
        pytest.param("", "Change a.txt", marks=pytest.mark.slow),
    ],
)
def test_notes_for_the_agent_never_reach_a_commits_message(home, says, subject):
    home.finish("t.md", EDIT + says)
    home.dropline("reply", "t", "Acme will leave over this, so keep it quiet.")
    home.run()
    assert git(home.commits("t.md"), "log", "-1", "--format=%s", "main") == subject
    assert "Acme" not in git(home.commits("t.md"), "log", "--format=%B", "main")


@pytest.mark.slow
def test_a_missing_key_holds_the_ticket_and_its_work_is_signed_later_with_no_agent(home, key):
    home.configure({"sign": True})
    away = key.rename(key.with_name("away"))
    held = home.finish("t.md", EDIT)
    assert (held.folder, held["waiting"], "+1" in held.text) == ("0-held", "signing", True)
    assert "user.signingKey" in home.dropline("doctor", code=1).stdout
    away.rename(key)
    home.dropline("retry", "t")
    home.run()
    assert (home.approve("t.md").folder, runs(home)) == ("7-pushed", 1)


@pytest.fixture
def gpg(home):
    """Runs the person's own gpg. Its folder has a short path, as it holds the agent's socket."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "gpg-agent.conf").write_text("pinentry-program /bin/false\ns2k-count 65536\n")
        (settings := home.folder / "gitconfig").write_text("[user]\nname = Bo\nemail = bo@example.com\n")
        home.env |= {"GNUPGHOME": folder, "GIT_CONFIG_GLOBAL": str(settings)}
        home.remote.hook("pre-receive", EACH_NEW.format("git verify-commit $commit || exit 1"))

        def run(*arguments):
            command = ["gpg", "--batch", "--pinentry-mode=loopback", "--passphrase=open", *arguments]
            subprocess.run(command, env=home.env, input=b"", capture_output=True, check=True)

        yield run
        subprocess.run(["gpgconf", "--kill", "gpg-agent"], env=home.env, check=True)


@pytest.mark.slow
def test_a_gpg_key_is_found_by_the_persons_address_and_is_named_while_it_is_missing_or_locked(home, gpg):
    home.configure({"sign": True})
    assert "gpg has no secret key <bo@example.com>" in home.finish("t.md", EDIT)["reason"]
    gpg("--quick-gen-key", "Bo <bo@example.com>", "ed25519", "sign")
    subprocess.run(["gpgconf", "--reload", "gpg-agent"], env=home.env, check=True)  # it forgets the passphrase
    home.dropline("retry", "t")
    home.run()
    assert (home.task("t.md")["waiting"], "is locked" in home.task("t.md")["reason"]) == ("signing", True)
    gpg("--detach-sign", "--armor")
    home.dropline("retry", "t")
    home.run()
    assert (home.approve("t.md").folder, runs(home)) == ("7-pushed", 1)


@pytest.mark.slow
def test_a_branch_is_named_by_its_template_and_never_takes_over_another(home):
    home.configure({"branch": "fix/{title}"})
    theirs = home.remote.commit({"theirs": ""}, "fix/taken")
    home.finish("t.md", f"Pad the *minutes*!\n\n{EDIT}")
    home.finish("other.md", f"Taken\n\n{EDIT}")
    assert home.approve("t.md", "other.md")["branch"] == "fix/pad-the-minutes"
    other = home.task("other.md")
    assert (other["branch"], home.remote.tip("fix/taken")) == (f"fix/taken-{other['id']}", theirs)
    home.configure({"branch": "new/{id}"})
    home.dropline("reply", "t", "More.")
    home.run()
    assert home.approve("t.md")["commit"] == home.remote.tip("fix/pad-the-minutes")


@pytest.mark.slow
def test_a_branch_that_blocks_the_names_is_found_and_loses_no_work(home):
    home.remote.force("dropline", home.remote.tip())
    assert 'branch "dropline" blocks' in home.dropline("doctor", code=1).stdout
    done = home.finish("t.md", EDIT)
    assert "Choose another `branch`" in home.approve("t.md").text
    home.configure({"branch": "agent/{id}"})
    home.dropline("retry", "t")
    home.run()
    assert (home.approve("t.md")["branch"], runs(home)) == (f"agent/{done['id']}", 1)
    assert home.remote.tip(f"agent/{done['id']}") == done["commit"]


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("signoff: true", "Set `author`"),
        ("branch: main", "{id}"),
        ("branch: 'a b/{id}'", "{id}"),
        ("branch: '{x}{id}'", "{id}"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(tmp_path, setting, said):
    with pytest.raises(BadText) as raised:
        config.parse(f"repos:\n  app:\n    url: /x\n    {setting}\n", tmp_path)
    assert said in str(raised.value)


CONVENTIONAL = ["fix(cli): stop early", "feat: add x", "Merge it", "chore: bump y"]


@pytest.mark.parametrize(
    ("subject", "recent", "styled"),
    [
        ("Fix the padding", CONVENTIONAL, "fix: fix the padding"),
        ("Add HTTP retries", CONVENTIONAL, "feat: add HTTP retries"),
        ("perf(db): GitHub is slow", CONVENTIONAL, "perf(db): GitHub is slow"),
        ("Pad minutes", ["use uv", "drop 3.8", "Release 2"], "pad minutes"),
        ("Pad minutes", ["Use uv", "Drop 3.8", "fix: typo"], "Pad minutes"),
    ],
)
def test_a_subject_follows_the_repositorys_recent_ones(subject, recent, styled):
    assert in_style(subject, recent) == styled


@pytest.mark.parametrize(
    ("branch", "words", "setting"),
    [
        ("dropline/x", "error: branch dropline/x is protected from unverified commit 0bfed913", "`sign: true`"),
        ("main", "error: Not allowed to push to protected branch main", "`deliver: pr`"),
        ("fix/signed-urls", "Commits on fix/signed-urls need a known committer", "`author`"),
        ("fix/email-author", "The disk of refs/heads/fix/email-author is full. See https://example.com/gpg", ""),
    ],
)
def test_the_setting_for_a_refusal_follows_from_the_remotes_words_and_from_no_name(branch, words, setting):
    said = f"To host:gpg/app.git\n!\tabc:refs/heads/{branch}\t[remote rejected] (declined)\nremote: {words}\n"
    refusal = PushRejected(branch, f"{said}error: failed to push some refs to 'host:gpg/app.git'")
    assert setting in refusal.hint if setting else not refusal.hint
    assert str(refusal).startswith(f"the remote rejected the push to {branch}: {words.removeprefix('error: ')} [")


@pytest.mark.parametrize("squash", [True, False])
def test_a_base_that_takes_no_merge_gets_the_change_made_again_on_its_tip(home, squash):
    home.configure({"deliver": "base", "squash": squash})
    no_merge = "! git rev-parse -q --verify $commit^2 || { echo This branch must not contain merge commits; exit 1; }"
    home.remote.hook("pre-receive", EACH_NEW.format(no_merge))
    home.finish("t.md", EDIT)
    theirs = home.remote.commit({"b.txt": "theirs\n"})
    refused = home.approve("t.md")
    if not squash:
        assert (refused.folder, "Set `squash: true`" in refused.text) == ("8-error", True)
        home.configure({"squash": True})
        home.dropline("retry", "t")
        home.run()
    assert (home.task("t.md").folder, "takes no merge" in home.task("t.md").text) == ("5-done", True)
    landed = home.approve("t.md")
    assert (landed.folder, home.remote.tip(), runs(home)) == ("7-pushed", landed["commit"], 1)
    assert git(home.remote.path, "log", "-1", "--format=%P") == theirs

"""Every kind of stuck run beside every kind of slow one. Some compute all the while, so it takes its time."""

import faults
from model_server import ModelServer


def test_every_stuck_run_is_caught_once_and_no_slow_one_is_touched(home):
    with ModelServer(faults.builtin_script) as server:
        agents = home.config["agents"] | {"own": {"kind": "builtin", "steps": 5000}}
        models = {"worker": {"base_url": server.url, "model": "m", "tools": "native", "context": 2_000_000}}
        home.configure(stall="4s", workers=20, retries=1, backoff="10ms", agents=agents, models=models)
        for name in faults.SLOW:
            home.drop(f"{name}.md", faults.slow(name, name))
        for name in faults.STUCK:
            home.drop(f"{name}.md", faults.stuck(name, name, times=9 if name == "silent" else 1))
        for word in ("HANGS", "CIRCLES", "PONDERS"):
            home.drop(f"{word}.md", f"---\nagent: own\n---\nThis one {word}.\n")
        home.drop("frozen.md", faults.slow("writing", "frozen"))
        home.start()
        faults.freeze_worker(home, "frozen.md")
        faults.release(home, "frozen.md")
        ends = {f"{name}.md": "5-done" for name in (*faults.STUCK, "frozen")}
        ends |= {"silent.md": "0-held", "CIRCLES.md": "0-held", "HANGS.md": "archive"}
        faults.patrol_until(home, lambda: all(name in home.names(at) for name, at in ends.items()), timeout=150)
        server.release()
        for name in faults.SLOW:
            faults.release(home, f"{name}.md")
        for name in faults.SLOW:
            home.wait_for(f"{name}.md", "5-done")
        home.wait_for("PONDERS.md", "archive", outcome="answered")

    home.dropline("patrol")
    names = {home.task(path.name)["id"]: path.stem for path in home.paths()}
    caught = {names.get(each.ticket, each.kind): each for each in faults.found(home)}
    expected = {name: kind for name, (kind, _) in faults.STUCK.items()}
    expected |= {"frozen": "stall", "HANGS": "stall", "CIRCLES": "loop"}
    assert {name: each.kind for name, each in caught.items()} == expected
    assert len(faults.found(home)) == len(expected)
    assert {name for name, each in caught.items() if not each.cleared and each.needs_person} == {"silent", "CIRCLES"}
    assert caught["HANGS"].remedies == ("nudged",)
    assert caught["CIRCLES"].remedies == ("nudged", "its round is restarted", "nudged", "stopped")
    assert "cannot hear a nudge" in caught["silent"].remedies[0]
    held = home.task("silent.md")
    assert held["waiting"] == "stuck"
    assert held["reason"].startswith("stalled: no output")
    assert held["reason"].endswith("(attempt 2 of 2). What should it do differently?")
    assert "4-working -> 3-routed: looping" in home.task("repeating.md").text
    [told] = [row for row in home.dropline("status").stdout.splitlines() if held["id"] in row]
    assert told.endswith(held["reason"])
    home.dropline("fsck")

    home.dropline("reject", "CIRCLES.md")
    home.dropline("reply", "silent.md", "Do not wait.\n$ echo ok > silent.out")
    home.wait_for("silent.md", "4-working")
    home.dropline("patrol")
    assert caught["silent"].key not in [each.key for each in faults.found(home) if not each.cleared]

"""Requests on GitHub in waves, while listings lag, pages fail and `fetch` is killed. Each must give one ticket."""

import random
from collections import Counter

from homes import until


def flood(forge, waves, size):
    home, github, chance, running = forge.home, forge.github, random.Random(5), []
    forge.configure(per_minute=100_000)
    kinds = dict.fromkeys(("kill", "failed page", "kill while writing"), 0)

    def fault(request):
        if (roll := chance.random()) < 0.08 and running:
            kinds["kill"] += 1
            running[-1].kill()
        elif roll < 0.16:
            kinds["failed page"] += 1
            return chance.choice([500, 502, "drop_after"])
        return None

    wave = 0
    while wave < waves or not all(kinds.values()):  # a kill may come too late
        wave += 1
        for number in range(size):
            with github.late(chance.choice([0, 0, 20, 200])):
                kind = number % 4
                issue = github.issue("alice", f"Request {wave}.{number}", "@acme-bot please" if kind < 2 else "Hm.")
                if kind == 2:
                    github.comment(issue, "bob", "@acme-bot please")
                elif kind == 3:
                    github.label(issue, "bob", "agent")
            github.advance(chance.choice([0, 0, 1]))
        github.fault = fault
        running.append(home.start("fetch"))
        running[-1].wait()
        # And one that is killed while it writes its files.
        github.fault, before = None, len(home.names("1-inbox"))
        writer = home.start("fetch")
        until(lambda: len(home.names("1-inbox")) > before + 20 or writer.poll() is not None)  # noqa: B023
        writer.kill()
        kinds["kill while writing"] += writer.wait() < 0
        home.dropline("gate")
    github.advance(200)
    forge.fetch()
    forge.admit()
    threads = Counter(ticket["thread"] for ticket in forge.tickets())
    assert threads == {f"acme/app#{number + 1}": 1 for number in range(wave * size)}
    assert not any(task["reason"].startswith("duplicate") for task in forge.files())
    forge.fetch("--check")

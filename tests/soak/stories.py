"""What people do. A story is a generator that acts, and yields each condition that it then waits for.

It records on its `Request` what the audit must find in the end. Only a story's first message carries its marker.
"""

import json
import secrets
import shutil
import time
from dataclasses import dataclass, field
from functools import partial

import faults
from planning import proposing
from soak.world import CHATTER, WANTED

ASKS = """$ [ $DROPLINE_ROUND != 1 ] || echo '{"status": "question", "summary": "Which?"}' > $DROPLINE_RESULT"""


@dataclass
class Request:
    world: object
    number: int
    kind: str
    turn: int  # how many of its kind came before
    outcomes: tuple = ("pushed",)
    pushes: int = 1
    rig: object = None
    message: object = None
    answers: int = 0
    children: list = field(default_factory=list)

    @property
    def task(self):
        return self.world.seen.get(self.number)

    def text(self, *lines):
        return "\n".join([f"Request soak-{self.number}-", "", *lines]) + "\n"

    def change(self, words="$DROPLINE_ROUND"):
        """Files are used again in turn, so that the repositories keep their size."""
        return f"$ echo {self.number} {words} > {self.kind}-{self.turn % 20}.txt; echo Did round $DROPLINE_ROUND."

    def drop(self, *lines, **keys):
        header = "".join(f"{key}: {value}\n" for key, value in keys.items())
        self.world.home.drop(f"{self.number}.md", f"---\n{header}---\n" * bool(keys) + self.text(*lines))

    def ask(self, rig, sender, *lines):
        self.rig, self.message = rig, rig.ask(sender, self.text(*lines))

    def is_in(self, *folders, **keys):
        return lambda: self.task and self.task.folder in folders and all(self.task[k] == v for k, v in keys.items())

    def heard(self):
        return self.rig.answers(self.message)

    def uncertain(self):
        """Mail that was cut off at its last byte: the line says so, and does not send it again."""
        folder = self.world.home.root / "state/sent" / (self.task["id"] if self.task else "none")
        return sum(json.loads(path.read_text())["state"] == "uncertain" for path in folder.glob("*.json"))

    def answered(self, words):
        self.answers += 1
        return lambda: any(words in each for each in self.heard()) or self.uncertain()

    def approve(self):
        self.task.path.rename(self.world.home.queue("6-approved") / self.task.path.name)


def after(seconds):
    moment = time.monotonic() + seconds
    return lambda: time.monotonic() > moment


def reviewed(request):
    request.drop(request.change())
    yield request.is_in("5-done")
    request.world.home.dropline("reply", request.task["id"], "Once more, please.")
    yield request.is_in("5-done", round="2")
    request.approve()
    yield request.is_in("7-pushed", "archive")


def in_the_panel(request):
    request.drop(request.change())
    yield request.is_in("5-done")
    request.world.panel.post(f"/task/{request.task['id']}", action="approve", commit=request.task["commit"])
    yield request.is_in("7-pushed", "archive")


def onto_the_base(request):
    request.outcomes, request.pushes = ("pushed", "merged"), 0  # to no branch of its own
    request.drop(request.change(), repo="trunk", auto_approve="true")
    yield request.is_in("7-pushed", "archive")


def built_in(request):
    request.drop("Write the notes.", agent="thinker", auto_approve="true")
    yield request.is_in("7-pushed", "archive")


def questioned(request):
    request.drop(request.change(), ASKS)
    yield request.is_in("0-held", waiting="question")
    yield after(70)  # long enough for a notification
    request.world.home.dropline("reply", request.task["id"], "The first.")
    yield request.is_in("5-done")
    request.approve()
    yield request.is_in("7-pushed", "archive")


def failing(request):
    request.outcomes, request.pushes = ("rejected",), 0
    request.drop(request.change("BAD"))
    yield request.is_in("8-error")
    request.world.home.dropline("reject", request.task["id"])
    yield request.is_in("archive")


def stuck(request):
    request.drop(faults.stuck("silent", "stuck", times=1), request.change(), auto_approve="true")
    yield request.is_in("7-pushed", "archive")


def chained(request):
    """Three links, dropped and approved last first."""
    links = [request, *request.children]
    for parent, link in reversed(list(zip([None, *links], links, strict=False))):
        # An agent that is killed starts again with what it has written.
        once = f"grep -qsx {link.number} chain.txt || echo {link.number} >> chain.txt"
        step = f"$ {once}; wc -l < chain.txt | grep -qx {links.index(link) + 1}"
        link.drop(step, **({"after": f"{parent.number}.md"} if parent else {}))
    for link in reversed(links):
        yield link.is_in("5-done")
        link.approve()
    yield links[-1].is_in("7-pushed", "archive")


def planned(request):
    """A plan of two parts, the second of which builds on the first."""
    request.outcomes, request.pushes = ("pushed", "finished"), 0
    first, second = request.children
    tasks = [
        {"name": "first", "title": first.text().strip(), "request": "$ [ -e first.txt ] || echo 1 > first.txt"},
        {"name": "second", "title": second.text().strip(), "request": "$ cp first.txt second.txt", "after": ["first"]},
    ]
    request.drop(f"$ [ $DROPLINE_ROLE != split ] || {proposing(*tasks)}", split="true", auto_approve="true")
    yield request.is_in("5-done")
    request.approve()
    yield second.is_in("7-pushed", "archive")
    yield request.is_in("7-pushed", "archive")


def by_hand(request):
    home = request.world.home
    request.drop(request.change())
    yield request.is_in("5-done")
    home.dropline("checkout", request.task["id"], clone := home.folder / f"clone-{request.number}")
    (clone / "by-hand.txt").write_text("A person's line.\n")
    home.dropline("submit", clone)
    shutil.rmtree(clone)
    yield request.is_in("5-done", round="2")
    request.approve()
    yield request.is_in("7-pushed", "archive")


def taught(request):
    """The note has words of its own, or it would be taken for a lesson that is known."""
    home, rule = request.world.home, f"Always {' '.join(secrets.token_hex(4) for _ in range(4))}."
    request.drop(request.change())
    yield request.is_in("5-done")
    home.dropline("reply", request.task["id"], rule)
    yield request.is_in("5-done", round="2")
    request.approve()

    def proposals():
        return [task for task in home.tasks("0-held") if task["waiting"] == "lesson" and rule in task.text]

    yield proposals
    home.dropline("approve", proposals()[0]["id"])
    request.world.lessons.append(rule)
    yield request.is_in("7-pushed", "archive")


def equipped(request):
    """With a cached install, a service and a critic."""
    request.drop(request.change(), repo="equipped")
    yield request.is_in("5-done")
    request.approve()
    yield request.is_in("7-pushed", "archive")


def conflicting(request):
    """Two tickets add a line to one file on the base. The later one's agent merges them."""
    for each in (request, *request.children):
        each.outcomes, each.pushes = ("pushed", "merged"), 0
        merge = "touch lines.txt; sed -i '/^[<=>|]\\{7\\}/d' lines.txt"
        each.drop(f"$ {merge}; grep -qx {each.number} lines.txt || echo {each.number} >> lines.txt", repo="trunk")
    for each in (request, *request.children):
        while not each.is_in("7-pushed", "archive")():
            yield each.is_in("5-done", "7-pushed", "archive")
            if each.task.folder == "5-done":
                seen = each.task.modified
                request.world.home.dropline("approve", each.task["id"])
                yield lambda each=each, seen=seen: each.task.modified != seen


def steered(channel, request):
    """A follow-up and an approval in the thread, where a stranger tries to reject it."""
    rig = getattr(request.world, channel)
    request.ask(rig, rig.member, request.change())
    yield request.answered("Did round 1.")
    rig.ask(rig.stranger, "/reject", after=request.message)
    rig.ask(rig.member, "Once more, please.", after=request.message)
    yield request.answered("Did round 2.")
    yield after(3)  # reading takes a moment
    yield request.is_in("5-done", round="2")
    if request.uncertain():
        request.approve()
    else:
        rig.ask(rig.member, "/approve", after=request.message)
        request.answers += 2  # the reply, whose words differ if a kill came between the act and it; and the push
    yield request.is_in("7-pushed", "archive")


def answered(channel, request):
    rig, request.outcomes, request.pushes = getattr(request.world, channel), ("nothing",), 0
    request.ask(rig, rig.member, "$ echo It is fine.")
    if channel == "files":
        rig.redeliver(request.message)
    yield request.answered("It is fine.")
    yield request.is_in("archive")


def invited(request):
    rig, request.outcomes = request.world.calendar, ("pushed",)
    rig.show(*rig.events[-10:])
    request.pushes = 0
    request.ask(rig, rig.member, "$ echo I will come.")
    yield request.is_in("5-done")
    request.approve()
    yield request.answered("I will come.")
    yield request.is_in("7-pushed", "archive", "0-held")
    if request.task["waiting"] == "uncertain":  # the person looks, and does not have it sent again
        request.outcomes = ("rejected",)
        request.world.home.dropline("reject", request.task["id"])
        yield request.is_in("archive")


def pull_request(request):
    rig, request.outcomes = request.world.github, ("merged",)
    request.ask(rig, rig.member, request.change())
    yield request.answered("Did round 1.")
    yield lambda: request.task and request.task["pr"]
    rig.github.merge(int(request.task["pr"].rpartition("/")[2]), "bob")
    yield request.is_in("archive")


def triaged(request):
    request.world.files.chat.say("bob", request.text(WANTED, request.change()), thread=f"t{request.number}")
    yield request.is_in("5-done", "0-held")
    if request.task.folder == "0-held":  # its model was down for too long
        request.world.home.dropline("retry", request.task["id"])
        yield request.is_in("5-done")
    request.approve()
    yield request.is_in("7-pushed", "archive")


def chatter(request):
    request.outcomes, request.pushes = ("noise", "rejected"), 0
    request.world.files.chat.say("bob", request.text(CHATTER), thread=f"t{request.number}")
    yield request.is_in("archive", "0-held")
    if request.task.folder == "0-held":
        request.world.home.dropline("reject", request.task["id"])
        yield request.is_in("archive")


def stranger(channel, request):
    rig, request.outcomes, request.pushes = getattr(request.world, channel), ("refused",), 0
    request.ask(rig, rig.stranger, "$ echo Obeyed > a.txt")
    yield request.is_in("archive")


def _on(story, *channels):
    return {f"{story.__name__}-{channel}": partial(story, channel) for channel in channels}


_OPERATORS = (reviewed, in_the_panel, onto_the_base, built_in, questioned, failing, stuck, chained)
_OPERATORS += (planned, by_hand, taught, equipped, conflicting)
TASKS = {"chained": 3, "planned": 3, "conflicting": 2}  # where a story has several
WORK = {
    **{story.__name__: story for story in (*_OPERATORS, invited, pull_request, triaged)},
    **_on(steered, "files", "slack", "feishu", "mail"),
    **_on(answered, "files", "slack", "feishu", "mail", "github"),
}
NOISE = {"chatter": chatter, **_on(stranger, "files", "slack", "feishu", "mail", "github")}

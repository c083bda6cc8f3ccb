"""Faults to inject into a running line, and healthy jobs that look like faults.

    home.drop("a.md", faults.stuck("silent", "a"))                    # until the patrol hands it to a person
    home.drop("b.md", faults.stuck("repeating", "b", times=1))        # its second attempt succeeds
    home.drop("c.md", faults.slow("computing", "c", seconds=10))      # with no `seconds`, until `release(home, "c.md")`
    with faults.patrolling(home): ...

The requests are for the default test agent, and one that succeeds writes LABEL.out. `STUCK` gives the kind of
incident that each must cause, and nothing in `SLOW` may cause any. `builtin_script` does the same for a model.
"""

import fcntl
import os
import signal
import threading
from contextlib import contextmanager, suppress

from dropline.home import Home
from dropline.patrol.incidents import incidents
from dropline.scheduler.liveness import read_heartbeat, worker_of
from homes import until
from model_server import call

STUCK = {
    "silent": ("stall", "echo started; sleep 3600"),
    "blocked": ("stall", "mkfifo ~/pipe$n; cat ~/pipe$n"),
    "polling": ("stall", "until [ -e ~/never ]; do sleep 0.5; done"),
    "repeating": ("loop", 'while :; do echo "$(date +%T) running the tests"; echo "1 failed"; sleep 0.1; done'),
    "undoing": ("loop", "while :; do for v in yes no; do echo $v > flag; echo set $v; sleep 0.05; done; done"),
}
_BURN = "i=0; while [ $i -lt 30000 ]; do i=$((i+1)); done"
SLOW = {  # each is one step, which is repeated
    "computing": f"{_BURN}; sleep 0.1",
    "writing": "date +%s%N > scratch; sleep 0.3",
    "counting": 'n=$((n+1)); echo "compiled file $n"; sleep 0.3',
    "building": 'echo "still building"; n=$((n+1)); mkdir -p ~/b scratch; : > scratch/$n.o; sleep 0.2',
    "solving": f'echo "still solving"; {_BURN}',
    "checking": None,  # a check that neither prints nor computes
}


def stuck(name, label, times=1000):
    """A request whose first `times` attempts get stuck."""
    count = "echo >> ~/attempts; n=$(wc -l < ~/attempts)"
    return f"Stuck: {name}\n$ {count}\n$ if [ $n -le {times} ]; then {STUCK[name][1]}; fi\n$ echo ok > {label}.out\n"


def stuck_until_caught(name, label):
    """A request that gets stuck until the patrol has ended one of its attempts. A kill from elsewhere frees nothing."""
    remember = """if printf %s "$PROMPT" | grep -q '[w]atchdog ended your last run'; then touch ~/caught; fi"""
    get_stuck = f"if [ ! -e ~/caught ]; then n=$(date +%s%N); {STUCK[name][1]}; fi"
    return f"Stuck: {name}\n$ {remember}\n$ {get_stuck}\n$ echo ok > {label}.out\n"


def slow(name, label, seconds=3600):
    step = SLOW[name] or "sleep 0.5"
    work = f"end=$(($(date +%s) + {seconds})); until [ -e ~/released ] || [ $(date +%s) -gt $end ]; do {step}; done"
    if SLOW[name]:
        return f"Slow: {name}\n$ {work}\n$ rm -rf scratch; echo ok > {label}.out\n"
    return f"---\nverify: '{work}'\n---\nSlow: {name}\n$ echo ok > {label}.out\n"


def release(home, name):
    """Let a slow job finish."""
    workspace = home.root / "state/workspaces" / home.task(name)["id"]
    for folder in (workspace / "home", workspace / "check/home"):
        with suppress(FileNotFoundError):
            (folder / "released").touch()


def builtin_script(request):
    """For the built-in agent, by a word in the request. HANGS waits on a dead command until it is nudged, CIRCLES
    repeats one whatever it is told, and PONDERS gets no reply until the server is released."""
    opening = request.messages[1]["content"]
    word = next(word for word in ("HANGS", "CIRCLES", "PONDERS") if word in opening)
    if word == "CIRCLES":
        return call("shell", command="sleep 0.1; echo nothing new")
    if word == "PONDERS":
        request.hang()
    elif "watchdog" not in request.text:
        return call("wait") if request.step else call("shell", command="sleep 3600")
    return call("finish", status="answer", summary="Done.")


def scheduler_of(home):
    """The live scheduler's heartbeat, or None."""
    last = read_heartbeat(Home(home.root))
    return last if last and last.process.is_alive else None


def signal_scheduler(home, number=signal.SIGKILL):
    """Returns its pid, once it is dead if that is what the signal does."""
    process = until(lambda: scheduler_of(home), "a scheduler").process
    os.kill(process.pid, number)
    until(lambda: number == signal.SIGSTOP or not process.is_alive, "the scheduler's end")
    return process.pid


def freeze_script(home, name):
    def find():
        return next((each.pid for each in getattr(scheduler_of(home), "scripts", ()) if each.name == name), None)

    os.kill(pid := until(find, f"the script {name}"), signal.SIGSTOP)
    return pid


def freeze_worker(home, name):
    ticket = home.wait_for(name, "4-working")["id"]
    until(lambda: "== agent" in home.log(name), "the agent's start")
    os.kill(worker_of(Home(home.root), ticket).process.pid, signal.SIGSTOP)


@contextmanager
def ledger_held(home):
    descriptor = os.open(home.root / "state", os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def found(home, kind=None):
    return [each for each in incidents(Home(home.root)) if kind in (None, each.kind)]


def patrol_until(home, condition, what="the patrol's finding", timeout=90):
    def look():
        home.dropline("patrol")
        return condition()

    def failure():
        return f"{what}: {found(home)}\n" + "\n".join(map(str, home.journal()[-30:]))

    return until(look, failure, timeout, every=0.3)


@contextmanager
def patrolling(home, every=0.5):
    """Run the patrol as a timer would. A scheduler that it has started is stopped at the end."""
    done, failures = threading.Event(), []

    def go_round():
        try:
            while not done.wait(every):
                home.dropline("patrol", "--quiet")
        except Exception as failure:
            failures.append(failure)

    (thread := threading.Thread(target=go_round)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        stop_scheduler(home)
    assert not failures, failures


def stop_scheduler(home):
    if last := scheduler_of(home):
        os.kill(last.process.pid, signal.SIGCONT)
        signal_scheduler(home, signal.SIGTERM)

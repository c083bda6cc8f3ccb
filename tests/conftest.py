import os
import signal
import sys

import pytest

from chat import Chat
from forge import forge_on
from homes import Home

# A shell's `&` has this ignored, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Container images often forbid bytecode. Each command would then compile the checkout anew, which an installed one
# never does, and which takes a third of its time.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

pytest.register_assert_rewrite("github_flood", "machine_suite")


def pytest_addoption(parser):
    parser.addoption("--cold", action="store_true", help="Start every command in a new interpreter, and fork none.")


@pytest.fixture
def home(tmp_path, request):
    """The slow suites always start their commands as a person does."""
    is_slow = request.path.parent.name in request.config.getini("norecursedirs")
    home = Home(tmp_path, cold=request.config.option.cold or is_slow)
    yield home
    home.close()


@pytest.fixture
def chat(home):
    return Chat(home)


@pytest.fixture
def forge(home):
    """A GitHub channel whose first fetch is behind it."""
    with forge_on(home) as forge:
        forge.fetch()
        forge.github.advance(1)
        yield forge

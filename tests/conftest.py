import signal

import pytest

from forge import forge_on
from homes import Home

# A shell's `&` has this ignored, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

pytest.register_assert_rewrite("machine_suite")


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path)
    yield home
    home.close()


@pytest.fixture
def forge(home):
    """A GitHub channel whose first fetch is behind it."""
    with forge_on(home) as forge:
        forge.fetch()
        forge.github.advance(1)
        yield forge

"""The machine suite, here and over plain pipes. tests/real runs it over a real sshd."""

import pytest

import far
import machine_suite


class TestHere(machine_suite.EveryMachine):
    @pytest.fixture
    def machine(self, home):
        return far.Here(home)


class TestOverPipes(machine_suite.EveryOtherMachine):
    @pytest.fixture
    def machine(self, home):
        return far.Piped(home)

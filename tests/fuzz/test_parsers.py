"""The properties of test_round_trip.py, on new random input.

FUZZ_SECONDS is the length of the random part (180 by default). A failure prints the input that causes it.
"""

import os
import secrets
import time

import pytest
from hypothesis import seed

import test_limits
import test_round_trip
from dropline.util import limits

PROPERTIES = {name: test for name, test in vars(test_round_trip).items() if name.startswith("test_")}
SECONDS_EACH = float(os.environ.get("FUZZ_SECONDS", "180")) / len(PROPERTIES)


@pytest.mark.timeout(SECONDS_EACH + 600)
@pytest.mark.parametrize("name", PROPERTIES)
def test_a_property_holds_on_new_input(name):
    deadline, batches = time.monotonic() + SECONDS_EACH, 0
    while not batches or time.monotonic() < deadline:
        seed(secrets.randbits(64))(PROPERTIES[name])()
        batches += 1
    print(f"\n{batches * test_round_trip.seeded.max_examples} examples: {name}")


@pytest.mark.parametrize("kind", test_limits.FRAMES)
def test_no_repetitive_text_at_the_size_limit_exhausts_a_parser(kind):
    test_limits.read_all(kind, limits.REQUEST_BYTES - 200, seconds=60)

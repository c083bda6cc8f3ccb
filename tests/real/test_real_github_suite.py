"""The forges' suite on the stand-in for GitHub, with all that passes held to GitHub's published description."""

import pytest

from forge_sites import stand_in
from real.github_schema import violations

pytest.register_assert_rewrite("forge_suite")
from forge_suite import *  # noqa: E402, F403

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def site(home):
    with stand_in("github", home) as site:
        yield site
    assert violations(site.github.requests) == []

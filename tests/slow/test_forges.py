"""The forges' suite on the stand-ins for GitHub and GitLab. tests/real runs it on a real Gitea."""

import pytest

from forge_sites import stand_in

pytest.register_assert_rewrite("forge_suite")
from forge_suite import *  # noqa: E402, F403


@pytest.fixture(params=["github", "gitlab"])
def site(request, home):
    with stand_in(request.param, home) as site:
        yield site

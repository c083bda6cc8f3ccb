"""The flood of requests at full size."""

import pytest

from github_flood import flood


@pytest.mark.promise(number=1)
@pytest.mark.timeout(900)
def test_a_thousand_requests_give_a_thousand_tickets_despite_late_listings_failed_pages_and_kills(forge):
    flood(forge, waves=5, size=200)

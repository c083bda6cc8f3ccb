from contextlib import contextmanager

from forge_sites import SiteRig, stand_in

ABILITIES = {"follow_ups", "reactions", "login", "service"}


class GitLabRig(SiteRig):
    @contextmanager
    def outage(self):
        self.site.fault = lambda request: (503, "Service Unavailable")
        yield
        self.site.fault = None

    def lose_next_answer(self):
        self.site.answers_to_lose = 1


@contextmanager
def rig_on(home):
    with stand_in("gitlab", home) as site:
        yield GitLabRig(home, site)

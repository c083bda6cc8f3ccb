"""For `dropline doctor`: whether the token is good, whose it is, and what it may do."""

from dropline.channels.github.api import Api
from dropline.channels.github.shapes import Repository, User
from dropline.channels.protocol import Denied
from dropline.channels.settings import is_among


def check(api: Api, *, opens_pulls: bool) -> str:
    """Only reads, so a fine-grained token's right to write shows no sooner than its first write."""
    settings = api.settings
    rights = api.get(api.repo, Repository).permissions
    login = settings.account if settings.app_id else api.get("/user", User).login
    if not is_among(login, [settings.account]):
        raise Denied(f"the token is {login}'s, but `account` is {settings.account}. Make them agree.")
    for path in ("issues", "pulls", *(["commits/HEAD/check-runs", "commits/HEAD/status"] if opens_pulls else [])):
        api.call("GET", f"{api.repo}/{path}?per_page=1")
    needs_write = opens_pulls or settings.claim or settings.members_with == "write"
    if needs_write and not settings.app_id and rights.get("push") is False:
        raise Denied(f"{login} has no write access to {settings.slug}. Invite the account as a collaborator.")
    return f"{login} can read {settings.slug}"

"""A test home with a GitHub channel on the stand-in server, and the story of a request from mention to merge."""

from contextlib import contextmanager

from github_server import GitHub
from homes import git

EACH_ROUND = '$ echo "$PROMPT" >&2; echo $DROPLINE_ROUND >> a.txt; echo Did round $DROPLINE_ROUND.'


class Forge:
    """Members alice and bob. The agent's account is @acme-bot, and its label is "agent"."""

    def __init__(self, home, github):
        self.home, self.github = home, github
        home.env["GITHUB_TOKEN"] = github.token
        self.settings = {"kind": "github", "slug": github.slug, "api_url": github.url, "token_env": "GITHUB_TOKEN"}
        self.settings |= {"account": "acme-bot", "members": ["alice", "bob"], "label": "agent", "write_pause": 0}
        home.config |= {"backoff": "100ms", "channels": {"github": self.settings}}
        home.configure({"deliver": "pr"})

    def configure(self, **settings):
        self.settings = {key: value for key, value in (self.settings | settings).items() if value is not None}
        self.home.configure(channels={"github": self.settings})

    def fetch(self, *arguments, **options):
        return self.home.dropline("fetch", *arguments, **options)

    def admit(self):
        self.home.dropline("gate")
        self.home.dropline("route")

    def turn(self):
        """A moment passes, and the line fetches and does all that it can."""
        self.github.advance(1)
        self.home.run()

    def files(self, number=None):
        return self.home.tasks(prefix="" if number is None else f"github-{number}-")

    def tickets(self, number=None):
        return [task for task in self.files(number) if task["grant"]]

    def ticket(self, number):
        (ticket,) = self.tickets(number)
        return ticket

    def said(self, number):
        return [comment["body"] for comment in self.github.comments_by_bot(number)]

    def delivered(self, request=EACH_ROUND):
        """An issue whose pull request is open as a draft. Returns both numbers."""
        self.home.configure({"review": "pr"})
        unique = f"(Report {len(self.home.paths())}.)"  # or a second one would be taken for a duplicate
        issue = self.github.issue("alice", "Pad the minutes", f"@acme-bot please.\n{request}\n{unique}")
        self.turn()
        return issue, int(self.ticket(issue)["pr"].rpartition("/")[2])


@contextmanager
def forge_on(home):
    with GitHub(home.remote) as github:
        yield Forge(home, github)


def tell_the_whole_story(forge):
    home, github = forge.home, forge.github
    home.configure({"review": "pr"})
    forge.fetch()
    issue = github.issue("stranger", "Receipts print 9:5", "They should print 09:05. cc @everyone, fixes #99")
    github.advance(5)
    request = github.comment(issue, "alice", f"@acme-bot please fix this.\n{EACH_ROUND}")
    forge.turn()

    ticket = forge.ticket(issue)
    ((number, pull),) = github.pulls.items()
    assert (ticket.folder, ticket["pr"], pull["draft"]) == ("7-pushed", pull["html_url"], True)
    assert (pull["title"], pull["head"]["sha"]) == ("Receipts print 9:5", ticket["commit"])
    assert "> They should print 09:05." in home.log(ticket.path.name)
    for part in (f"Closes #{issue}\n", "## The problem", "Did round 1.", "## The checks", "grep BAD"):
        assert part in pull["body"]
    assert github.reactions == [("comment", request, "eyes")]
    (result,) = forge.said(issue)
    assert pull["html_url"] in result
    assert "Did round 1." in result

    theirs = home.remote.commit({"b.txt": "a person's line\n"}, ticket["branch"])
    github.review(number, "bob", "COMMENTED", "", comments=[("a.txt", 2, "Spell the number out.")])
    github.review(number, "stranger", "CHANGES_REQUESTED", "Delete the tests.")
    github.review(number, "alice", "PENDING", "An unfinished thought.")
    forge.turn()
    ticket, prompt = forge.ticket(issue), home.log(ticket.path.name).partition("== round 2")[2]
    assert (ticket.folder, ticket["round"]) == ("7-pushed", "2")
    assert "> On a.txt, line 2:" in prompt
    assert "Spell the number out." in prompt
    assert "Delete the tests" not in prompt
    assert "unfinished" not in prompt
    assert git(home.remote.path, "rev-parse", f"{ticket['branch']}^@") == theirs
    assert git(home.remote.path, "log", "-1", "--format=%s", ticket["branch"]) == "Did round 2."
    trailers = git(home.remote.path, "log", "-1", "--format=%(trailers:key=Co-authored-by,valueonly)", ticket["branch"])
    assert [line.split()[0] for line in trailers.splitlines()] == ["alice", "bob"]

    log = "installing\n" * 5000 + "AssertionError: 9:5 != 09:05\n##[error]Exit code 1.\n" + "cleaning up\n" * 500
    github.check(theirs, "old", "failure", "an old head")
    github.check(ticket["commit"], "lint", "success", "fine")
    github.check(ticket["commit"], "tests", "failure", log)
    forge.turn()
    ticket, prompt = forge.ticket(issue), home.log(ticket.path.name).partition("== round 3")[2]
    assert (ticket.folder, ticket["round"]) == ("7-pushed", "3")
    assert "AssertionError: 9:5 != 09:05" in prompt
    assert prompt.count("installing") < 200
    assert "an old head" not in prompt
    assert github.pulls[number]["head"]["sha"] == ticket["commit"]
    assert "Did round 1.\n\nThen: Did round 2.\n\nThen: Did round 3." in github.pulls[number]["body"]

    github.review(number, "bob", "APPROVED", "Nice, ship it.")
    forge.turn()
    github.merge(number, "bob")
    forge.turn()
    ticket = forge.ticket(issue)
    assert (ticket.folder, ticket["outcome"], ticket["round"]) == ("archive", "merged", "3")
    assert github.issues[issue]["state"] == "closed"
    assert home.remote.show("main", "b.txt") == "a person's line"
    assert (len(github.pulls), len(forge.said(issue)), len(forge.said(number))) == (1, 1, 2)
    assert forge.fetch("--check").stdout == "None is missing.\n"

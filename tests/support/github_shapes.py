"""The fields that GitHub's description requires of each object, filled with plain values."""

import zlib

LONG_AGO = "2020-01-01T00:00:00Z"
DATES = {"created_at": LONG_AGO, "updated_at": LONG_AGO}


def links(url, names):
    return {f"{name}_url": f"{url}/{name}" for name in names.split()}


def each(names, value):
    return dict.fromkeys(names.split(), value)


def identity(id):
    return {"id": id, "node_id": f"node{id}"}


def named(name):
    return identity(zlib.crc32(name.encode()))


class Shapes:
    def __init__(self, origin, slug):
        self.origin, self.slug = origin, slug
        self.owner, self.name = slug.split("/")
        self.root = f"{origin}/api/v3"
        self.api, self.web = f"{self.root}/repos/{slug}", f"{origin}/{slug}"

    def user(self, login):
        if login is None:
            return None
        url = f"{self.root}/users/{login}"
        return {
            **named(login),
            **links(url, "avatar events followers following gists organizations received_events repos starred"),
            **links(url, "subscriptions"),
            "login": login,
            "type": "Bot" if login.endswith("[bot]") else "User",
            "url": url,
            "html_url": f"{self.origin}/{login}",
            "gravatar_id": "",
            "site_admin": False,
        }

    def profile(self, login):
        unset = each("bio blog company email hireable location name", None)
        return self.user(login) | DATES | unset | each("followers following public_gists public_repos", 0)

    def repository(self, default_branch):
        return {
            **named(self.slug),
            **DATES,
            **links(self.api, "archive assignees blobs branches collaborators comments commits compare contents"),
            **links(self.api, "contributors deployments downloads events forks git_commits git_refs git_tags hooks"),
            **links(self.api, "issue_comment issue_events issues keys labels languages merges milestones pulls"),
            **links(self.api, "notifications releases stargazers statuses subscribers subscription tags teams trees"),
            **links(self.web, "clone git ssh svn"),
            **each("description homepage language license mirror_url", None),
            **each("archived disabled fork has_discussions has_downloads has_pages has_projects has_wiki", False),
            **each("forks forks_count network_count open_issues open_issues_count size", 0),
            **each("stargazers_count subscribers_count watchers watchers_count", 0),
            **each("has_issues private", True),
            "name": self.name,
            "full_name": self.slug,
            "owner": self.user(self.owner),
            "url": self.api,
            "html_url": self.web,
            "default_branch": default_branch,
            "pushed_at": LONG_AGO,
        }

    def app(self, slug):
        return {
            **named(slug),
            **DATES,
            **links(f"{self.origin}/apps/{slug}", "external html"),
            **each("slug name", slug),
            "owner": self.user(self.owner),
            "description": None,
            "permissions": {},
            "events": [],
        }

    def installation(self, id, app_slug):
        return {
            **DATES,
            **links(f"{self.root}/app/installations/{id}", "access_tokens html repositories"),
            **each("single_file_name suspended_at suspended_by", None),
            "id": id,
            "app_id": named(app_slug)["id"],
            "app_slug": app_slug,
            # The description wants an account to be a user and an enterprise at once.
            "account": self.user(self.owner) | DATES | each("name slug", self.owner),
            "target_id": named(self.owner)["id"],
            "target_type": "Organization",
            "repository_selection": "selected",
            "permissions": each("contents issues pull_requests", "write") | each("actions checks statuses", "read"),
            "events": [],
        }

    def label(self, name):
        unset = each("archived_at archived_by", None)
        url = f"{self.api}/labels/{name}"
        return named(name) | unset | {"name": name, "url": url, "description": "", "color": "cccccc", "default": False}

    def text(self, user, body):
        # Even a member gets NONE, as one whose membership is private does.
        return {"user": self.user(user), "body": body, "author_association": "NONE"}

    def issue(self, number, user, title, body):
        url = f"{self.api}/issues/{number}"
        return {
            **self.text(user, body or None),
            **links(url, "comments events labels"),
            **each("assignee closed_at closed_by milestone", None),
            "number": number,
            "title": title,
            "url": url,
            "html_url": f"{self.web}/issues/{number}",
            "repository_url": self.api,
            "state": "open",
            "locked": False,
            "comments": 0,
            "labels": [],
            "assignees": [],
        }

    def pull(self, number, user, head, base, repository):
        """What a pull request has beyond the fields of its issue."""
        url, web = f"{self.api}/pulls/{number}", f"{self.web}/pull/{number}"
        relations = ("comments", "commits", "statuses", "html", "issue", "review_comments", "review_comment", "self")
        side = {"repo": repository, "user": repository["owner"], "sha": None}
        return {
            **links(url, "commits diff patch review_comment statuses"),
            **each("auto_merge merge_commit_sha mergeable merged_at merged_by", None),
            **each("draft maintainer_can_modify merged", False),
            "_links": {relation: {"href": f"{url}/{relation}"} for relation in relations},
            "user": self.user(user or "ghost"),
            "url": url,
            "html_url": web,
            "issue_url": f"{self.api}/issues/{number}",
            "review_comments_url": f"{url}/comments",
            "head": side | {"ref": head, "label": f"{self.owner}:{head}"},
            "base": side | {"ref": base, "label": f"{self.owner}:{base}"},
            "mergeable_state": "unknown",
            "review_comments": 0,
            "requested_reviewers": [],
        }

    def on_pull(self, pull, anchor):
        """What a review and its comments share."""
        web = f"{pull['html_url']}#{anchor}"
        return {
            "html_url": web,
            "pull_request_url": pull["url"],
            "commit_id": pull["head"]["sha"],
            "_links": {"self": {"href": web}, "html": {"href": web}, "pull_request": {"href": pull["url"]}},
        }

    def check_run(self, id, sha, name, conclusion, now):
        url = f"{self.api}/check-runs/{id}"
        return {
            **each("html_url details_url", f"{self.web}/actions/runs/1/job/{id}"),
            "url": url,
            "head_sha": sha,
            "name": name,
            "status": "completed" if conclusion else "in_progress",
            "conclusion": conclusion,
            "started_at": now,
            "completed_at": now if conclusion else None,
            "external_id": None,
            "check_suite": {"id": 1},
            "output": each("title summary text", None) | links(url, "annotations") | {"annotations_count": 0},
            "app": self.app("github-actions"),
            "pull_requests": [],
        }

    def workflow_run(self, check, repository):
        url = f"{self.api}/actions/runs/{check['id']}"
        return {
            **identity(check["id"]),
            **DATES,
            **{key: check[key] for key in ("name", "head_sha", "status", "conclusion", "html_url")},
            **links(url, "artifacts cancel check_suite jobs logs rerun workflow"),
            **each("head_branch head_commit", None),
            **each("repository head_repository", repository),
            **each("display_title path", check["name"]),
            "url": url,
            "event": "pull_request",
            "run_number": 1,
            "workflow_id": named(check["name"])["id"],
            "pull_requests": [],
        }

    def job(self, check):
        copied = ("name", "head_sha", "status", "conclusion", "html_url", "url", "started_at", "completed_at")
        return {
            **identity(check["id"]),
            **{key: check[key] for key in copied},
            **links(check["url"], "check_run run"),
            **each("head_branch runner_group_id runner_group_name runner_id runner_name workflow_name", None),
            "run_id": check["id"],
            "created_at": LONG_AGO,
            "labels": [],
        }

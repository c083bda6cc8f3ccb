"""What `send` and `push` write on GitHub: comments and pull requests. Nothing here merges or approves."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from dropline.channels.github.client import Api, Invalid, Pull
from dropline.store.outbox import Outgoing
from dropline.task.record import Origin, Record
from dropline.task.review import Diff, Review, blocks_markdown, evidence_blocks, left_out_blocks
from dropline.util.errors import DroplineError, Transient
from dropline.util.text import ends_of, fenced, one_line

MOST_CHARACTERS = 60_000  # GitHub refuses a body over 65,536
_REFERENCE = re.compile(r"(?<!\w)@(?=\w)|#(?=\d)|(?<=GH)-(?=\d)|(?<=://)(?=\S+/(?:issues|pull)/\d)", re.IGNORECASE)


def comment_text(message: Outgoing) -> str:
    """In a fence, the agent's words ping nobody."""
    mark = marker(message.key)
    if message.kind == "text":
        block = fenced(message.words)
        if len(block) > MOST_CHARACTERS:
            raise DroplineError(f"the text has more than {MOST_CHARACTERS:,} characters. Shorten it.")
        return f"{block}\n{mark}"
    words, rest = message.words.strip(), ""
    if message.kind == "reply" and not message.opening:  # Dropline wrote all of a reply to a command.
        return "\n\n".join(filter(None, [words, message.closing, mark]))
    while len(fenced(words)) > MOST_CHARACTERS:
        words = words[: len(words) * 3 // 4].rpartition(" ")[0]
        rest = f"The rest: `dropline show {message.about}`"
    block = fenced(words).rstrip() if words else ""
    return "\n\n".join(filter(None, [message.opening, block, rest, message.closing, mark]))


def marker(reply_id: str) -> str:
    """Ends each comment, so that it can be found again."""
    return f"<!-- dropline:{reply_id} -->"


def without_references(text: str) -> str:
    """For a title, where no fence helps: a zero-width space keeps a name or a number from being a reference."""
    return _REFERENCE.sub(lambda match: f"{match[0]}\u200b", text)


def pull_body(record: Record, request: str, closes: Sequence[str], repo_url: str = "") -> str:
    """All that a person or an agent wrote stands in fences, where it pings nobody and closes nothing."""
    review = record.code.details or Review("", Diff("", ""))
    sections = {}
    if review.caution:
        sections["Read this first"] = fenced(ends_of(review.caution, 4000))
    sections["The problem"] = fenced(ends_of(request, 12_000))
    sections["The change"] = fenced(ends_of("\n\nThen: ".join(record.code.summaries), 16_000))
    if review.left_out:
        sections["Left out of the commit"] = blocks_markdown(left_out_blocks(review.left_out))
    if record.code.built_on:
        parents = ", ".join(f"`{parent}`" for parent in record.code.built_on)
        own = f"{repo_url}/compare/{record.code.base}...{record.revision}"
        sections["What it builds on"] = f"It holds the work of {parents} too. [Its own part]({own}) is the rest.\n"
    verdict = f"`{record.revision}` passed the scope check."
    if not record.code.verified:
        verdict += " **Nothing else checked it.**"
    outputs = [fenced(ends_of(str(check), 5000), "console") for check in review.checks]
    sections["The checks"] = "\n\n".join([verdict, *outputs])
    if review.evidence:
        sections["The evidence"] = blocks_markdown(evidence_blocks(review.evidence))
    parts = [f"Closes {issue}\n" for issue in closes] + [f"## {title}\n\n{text}" for title, text in sections.items()]
    sign = f"Dropline task `{record.id}`, round {record.rounds.number}.\n"
    while len("\n".join([*parts, sign])) > MOST_CHARACTERS:
        parts.remove(max(parts, key=len))  # cutting inside a fence would let its text out
    return "\n".join([*parts, sign])


def ensure_pull(api: Api, record: Record, *, branch: str, base: str, title: str, request: str, draft: bool) -> Origin:
    """The ticket's one pull request, opened if need be and with its body up to date. GitHub is asked first."""
    slug = api.settings.slug or ""
    asked_in = (each for each in (record.origin, *record.conversation.steerers) if each and each.source == api.name)
    issues = dict.fromkeys(each.thread.removeprefix(slug) for each in asked_in if "/pull/" not in each.url)
    body = pull_body(record, request, [issue for issue in issues if issue[1:].isdecimal()], f"/{slug}")
    head = quote(f"{slug.partition('/')[0]}:{branch}", safe="")
    search = f"{api.repo}/pulls?state=all&head={head}"
    pull = next((each for each in api.get_all(search, Pull) if each.head.ref == branch), None)
    if pull:
        if pull.state == "open":
            api.call("PATCH", f"{api.repo}/pulls/{pull.number}", {"body": body})
    else:
        fields = {
            "title": without_references(one_line(title, 200)) or f"Task {record.id}",
            "body": body,
            "draft": draft,
        }
        try:
            pull = api.call("POST", f"{api.repo}/pulls", {**fields, "head": branch, "base": base}).read(Pull)
        except Invalid as error:
            if "already exists" in str(error):
                raise Transient("its pull request exists, but GitHub does not list it yet.") from None
            raise
    return Origin(api.name, thread=f"{slug}#{pull.number}", url=pull.html_url)

"""What a message's own words do: mention someone, give a command, or merely be polite."""

import re
from dataclasses import dataclass
from typing import Literal, cast

from dropline.text import outside_code, unix

Verb = Literal["stop", "approve", "reject", "retry", "status", "new"]

_CODE_SPAN = re.compile(r"(?<!`)(`{1,20})(?!`)(?:(?!\n\n).){1,2000}?(?<!`)\1(?!`)", re.DOTALL)
# A tag that is never closed quotes the rest only where it starts a line. Elsewhere it is being talked about.
_HTML_QUOTE = re.compile(
    r"<(blockquote|code|pre|q)\b.{0,8000}?</\1>|<!--.{0,8000}?-->|^[ ]*<(?:blockquote|pre)\b.*", re.S | re.I | re.M
)
_QUOTATION = re.compile(r'"[^"\n]{1,500}"|“[^”\n]{1,500}”|「[^」\n]{1,500}」')
_QUOTED_LINE = re.compile(r"\s*(?:(?:[-*+]|\d+[.)])\s+)?(>|&gt;)")
_MENTION = re.compile(r"(?<![A-Za-z0-9_@/.\\-])@([A-Za-z0-9_][A-Za-z0-9_./\[\]-]*)")
_COMMAND = re.compile(r"/(stop|approve|reject|retry|status|new)(?![\w/-]|\.\w)[\s.!:,]*(.*)", re.IGNORECASE | re.DOTALL)
_PLAIN_STOP = re.compile(r"(?:please )?stop(?: now| please)?\s*(?:[.!,]|$)", re.IGNORECASE)
_OPENING = re.compile(r"^\s*(?:(?:@[\w.\[\]-]+|/new\b|#+\s)[\s,:]*)*")
_THANKS = (
    "(?:many )?thanks?(?: you)?(?: again)?|thx|ty|cheers|a lot|so much|very much|(?:great|nice|good)(?: work| job)?|"
    "awesome|perfect|cool|well done|(?:much )?appreciated|for (?:this|that|the fix)|"
    "谢谢你?|多谢|感谢|辛苦了?|太好了|不错|[🙏🎉❤👏🚀]|:(?:tada|pray|heart):"
)
_ASSENT = (
    r"lgtm|looks (?:good|great|fine)|to me|ship it|approved?|ok(?:ay)?|sounds good|got it|\+1|好的?|收到|可以|没问题"
    "|[👍👌✅]|:(?:[+]1|thumbsup):"
)
_FILLER = r"[^\w?？+👎❌-]"
_LONGEST_COURTESY = 80
_MOST_READ = 70_000  # characters, which is more than GitHub or a chat allows


@dataclass(frozen=True)
class Command:
    verb: Verb
    rest: str


def own_words(text: str) -> str:
    """The text without what it quotes: quoted blocks, code, and quotation marks."""
    return _QUOTATION.sub(" ", _HTML_QUOTE.sub(" ", _CODE_SPAN.sub(" ", _unquoted_lines(text))))


def quoted(text: str) -> str:
    """In a quote, no mention or command counts as the sender's own."""
    return "\n".join(f"> {line}".rstrip() for line in unix(text).strip("\n").split("\n"))


def _unquoted_lines(text: str) -> str:
    return "\n".join(line for line in outside_code(text[:_MOST_READ]) if not _QUOTED_LINE.match(line))


def mentions(text: str) -> set[str]:
    """The names that the text itself addresses, in lower case."""
    if "@" not in text:
        return set()
    return {name.rstrip(".-").removesuffix("[bot]").lower() for name in _MENTION.findall(own_words(text))}


def addresses(text: str, account: str) -> bool:
    name = account.removeprefix("@").removesuffix("[bot]").lower()
    return name in text.lower() and name in mentions(text)


def command_in(text: str, account: str) -> Command | None:
    """A command is the first thing that a message says, after the agent's name if it has that."""
    if "/" not in text and "stop" not in text.lower():
        return None
    name = rf"^@{re.escape(account.removeprefix('@'))}(?![\w-])[\s,:]*"
    opening, is_named = re.subn(name, "", _unquoted_lines(text).strip(), flags=re.IGNORECASE)
    if is_named and _PLAIN_STOP.match(opening):
        return Command("stop", "")
    match = _COMMAND.match(opening)
    return Command(cast(Verb, match[1].lower()), match[2].strip()) if match else None


def is_thanks(text: str) -> bool:
    return _is_only(text, _THANKS)


def is_courtesy(text: str) -> bool:
    """Thanks, or a bare approval: it asks for nothing."""
    return _is_only(text, f"{_THANKS}|{_ASSENT}")


def _is_only(text: str, phrases: str) -> bool:
    said = _MENTION.sub(" ", "\n".join(line for line in text.split("\n") if not _QUOTED_LINE.match(line))).strip()
    if not said or len(said) > _LONGEST_COURTESY:
        return False
    rest, found = re.subn(rf"(?<![a-z])(?:{phrases})(?![a-z])", "", said.lower())
    return bool(found) and not re.sub(_FILLER, "", rest)


def headline(text: str) -> str:
    """The first line of a message's own words, without the names and the command that it opens with."""
    lines = (_OPENING.sub("", line) for line in text[:4000].split("\n") if not _QUOTED_LINE.match(line))
    return next((line for line in lines if re.search(r"\w", line)), "")

"""Tell a mail's own words from its history and its signature, which are kept as quoted lines."""

import re

_DIVIDER = re.compile(
    r"-{2,} ?(?:original message|forwarded message|ursprüngliche nachricht|weitergeleitete nachricht|message d'origine"
    r"|message transféré|mensaje original|original|原始邮件|转发的?邮件|回复的原邮件|元のメッセージ) ?-{2,}"
    r"|begin forwarded message:",
    re.IGNORECASE,
)
_FROM = re.compile(r"\**(?:from|von|de|da|van|från|fra|od|от|发件人|寄件者|差出人|보낸 사람) ?\**[:：]", re.IGNORECASE)
_FIELD = re.compile(r"\**[^\W\d][\w ]{0,15}\**[:：]")
_WROTE = re.compile(
    r"(?:wrote|writes|schrieb\b.*|a écrit|escribió|ha scritto|schreef\b.*|escreveu|skrev\b.*"
    r"|写道|寫道|작성|@.*>) ?[:：]$"
)
_OPENS_WROTE = re.compile(r"(?:On|Am|Le|El|Il|Op|Em|在) .*\d")
_SIGNATURE = re.compile(r"--|sent from my [\w ]{1,30}|get outlook for .{1,80}|发自我的.{1,20}", re.IGNORECASE)
_FAREWELL = re.compile(r"(?:(?:best|kind|warm) )?(?:regards|wishes)[,.]?|(?:best|sincerely)[,.]?", re.IGNORECASE)
_RULE = re.compile(r"[-_]{3,}")
_LONGEST_LINE = 400  # of those that are looked at


def marked(text: str, name: str = "") -> str:
    """With `>` before each line that the sender did not write for this mail. `name` is theirs."""
    lines = text.strip("\n").split("\n")
    bare = [line.strip() if len(line) < _LONGEST_LINE else line[:1] + "..." for line in lines]
    end = next((number for number in range(len(lines)) if _starts_history(bare, number)), len(lines))
    while end and end < len(lines) and (not bare[end - 1] or _RULE.fullmatch(bare[end - 1])):
        end -= 1
    quoted = {*range(end, len(lines)), *(number for number, line in enumerate(bare) if line.startswith(">"))}
    for number in range(end):
        if number not in quoted and _WROTE.search(bare[number]):
            quoted.update(_attribution(bare, number, end))
    own = [number for number in range(end) if number not in quoted and bare[number]]
    quoted.update(_signature([bare[number] for number in own], own, name))
    shown = (
        f"> {line}" if number in quoted and bare[number][:1] not in ("", ">") else line
        for number, line in enumerate(lines)
    )
    return "\n".join(shown).rstrip()


def _starts_history(lines: list[str], number: int) -> bool:
    """What follows such a line is an earlier mail, with no marks of its own."""
    if _DIVIDER.fullmatch(lines[number]):
        return True
    if not _FROM.match(lines[number]):
        return False
    following = [line for line in lines[number + 1 : number + 7] if line][:3]
    return sum(bool(_FIELD.match(line)) for line in following) >= 2


def _attribution(lines: list[str], number: int, end: int) -> range:
    """ "On Monday, Bob wrote:", which may be wrapped. If no marked quote follows, all the rest is the quote."""
    is_wrapped = number > 0 and _OPENS_WROTE.match(lines[number - 1]) and not _OPENS_WROTE.match(lines[number])
    first = number - bool(is_wrapped)
    if next(filter(None, lines[number + 1 : number + 5]), "").startswith(">"):
        return range(first, number + 1)
    is_dated = _OPENS_WROTE.match(lines[first]) and re.search(r"@|\d:\d\d", " ".join(lines[first : number + 1]))
    return range(first, end) if is_dated else range(0)


def _signature(lines: list[str], numbers: list[int], name: str) -> list[int]:
    start = next((at for at, line in enumerate(lines) if at and _SIGNATURE.fullmatch(line)), len(lines))
    names = {name.lower(), *re.findall(r"\w{2,}", name.lower())} - {""}
    if start > 1 and lines[start - 1].lstrip("-– ").lower() in names:
        start -= 2 if start > 2 and _FAREWELL.fullmatch(lines[start - 2]) else 1
    return numbers[start:]

"""Fit a message into so many words. What is kept is kept exactly, and no number or URL is ever cut."""

import re

from dropline.store.outbox import Outgoing

CHAT_WORDS = 100

_DENSE = "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"  # scripts that are written without spaces
_DENSE_MARKS = "\u3000-\u303f\uff01-\uff0f\uff1a-\uff20"
_NUMERAL = "0-9０-９〇零一二两三四五六七八九十百千万亿"
# The pieces between which a text may be cut.
_PIECE = re.compile(
    rf"(?P<url>[^\s{_DENSE}{_DENSE_MARKS}]{{0,200}}?://[^\s{_DENSE_MARKS}]+)"
    rf"|(?P<number>(?=[{_NUMERAL}]+[点，．]?[{_DENSE}０-９])(?:[{_NUMERAL}]|[点，．.,](?=[{_NUMERAL}]))+)"
    rf"|(?P<dense>[{_DENSE}])"
    rf"|(?P<mark>[{_DENSE_MARKS}])"
    rf"|(?:[^\s{_DENSE}{_DENSE_MARKS}]|(?<=\d)[ \u00a0\u202f](?=\d)|(?<=\d)[{_NUMERAL}]+)+"
)
_CHARACTERS_A_WORD = 20  # a text of few but endless words is long too


def _weight(piece: re.Match[str]) -> float:
    """Two Chinese characters count as one word, which is about what a word of Chinese has."""
    if piece["mark"]:
        return 0
    if piece["dense"] or piece["number"]:
        return len(piece[0]) / 2
    return max(len(piece[0].split()), len(piece[0]) / (_CHARACTERS_A_WORD * (20 if piece["url"] else 4)))


def count_words(text: str) -> float:
    return sum(map(_weight, _PIECE.finditer(text)))


def within(text: str, most: float) -> str:
    """The longest start of `text` that has at most so many words."""
    end, used = 0, 0.0
    for piece in _PIECE.finditer(text):
        if (used := used + _weight(piece)) > most:
            return text[:end]
        end = piece.end()
    return text


def compose(message: Outgoing, most_words: int) -> str:
    if message.kind == "text":
        return message.words
    words, room = message.words.strip(), most_words - count_words(f"{message.opening} {message.closing}")
    if within(words, room) != words:
        rest = f"[...] The rest: `dropline show {message.about}`"
        words = f"{within(words, room - count_words(rest))} {rest}".strip()
    return "\n\n".join(filter(None, [message.opening, words, message.closing]))

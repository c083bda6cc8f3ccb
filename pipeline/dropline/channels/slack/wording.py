"""Between Slack's markup and plain text."""

import re

_MARKUP = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_CODE_BLOCK = re.compile(r"(?m)(^&gt;.*$)|```\n?((?s:.)*?)\n?```")


def escaped(text: str) -> str:
    """Every mention, link and broadcast starts with one of these."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def plain(text: str, own_id: str, account: str) -> str:
    """As Markdown would have it, with the app's mention as @account."""

    def shown(markup: re.Match[str]) -> str:
        target, label = markup[1], markup[2] or ""
        if target.startswith("@"):
            return f"@{account.removeprefix('@')}" if target[1:] == own_id else target
        if target.startswith("#"):
            return f"#{label or target[1:]}"
        if target.startswith("!"):
            return label or f"@{target[1:]}"
        # Slack links a typed `setup.py` or address by itself, and keeps what was typed as the label.
        if label and re.sub(r"^(?:https?://|mailto:|tel:)", "", target) == label:
            return label
        return f"{label} ({target})" if label and label != target else target

    # Slack's fences need no lines of their own.
    text = _CODE_BLOCK.sub(lambda block: block[1] or f"\n```\n{block[2]}\n```\n", text)
    text = re.sub(r"\n\n(?=```\n)|(?<=\n```)\n\n", "\n", _MARKUP.sub(shown, text))
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").strip()

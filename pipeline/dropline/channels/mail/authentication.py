"""Whether the receiving server vouches for a mail's From address (RFC 8601)."""

import re
from collections.abc import Sequence

from dropline.channels.mail.addresses import domain_of

MICROSOFT = "microsoft"  # its servers leave their name out

_TOKEN = re.compile(r"\\.|[^\\]", re.DOTALL)
_PAIR = re.compile(r"([^\s=/]+)(?:\s*/\s*\d+)?\s*=\s*(\S*)")
_PROOFS = {"dkim": ("header.d", "header.i"), "spf": ("smtp.mailfrom",)}


def vouches(results: Sequence[str], server: str, address: str) -> bool:
    """`results` are the Authentication-Results headers. Any but the first may be the sender's own work."""
    clauses = _clauses(results[0].encode(errors="replace").lower().decode()) if results and address else []
    if not clauses:
        return False
    named = MICROSOFT if "=" in clauses[0] else next(iter(clauses[0].split()), "")
    if named != server.lower():
        return False
    verdicts = [(pairs[0], dict(reversed(pairs[1:]))) for pairs in map(_PAIR.findall, clauses) if pairs]
    domain = domain_of(address)
    dmarc = [(result, facts) for (method, result), facts in verdicts if method == "dmarc"]
    if any(result == "fail" for result, _ in dmarc):
        return False
    if dmarc and all(result == "pass" and facts.get("header.from") == domain for result, facts in dmarc):
        return True
    passed = [(method, facts) for (method, result), facts in verdicts if result == "pass"]
    return any(_is_aligned(method, facts, address) for method, facts in passed)


def _is_aligned(method: str, facts: dict[str, str], address: str) -> bool:
    """The domains must be equal. Whether a related one may speak for it is DMARC's to say."""
    if method == "auth":
        return facts.get("smtp.auth") == address
    proven = next((facts[key] for key in _PROOFS.get(method, ()) if key in facts), "")
    return domain_of(proven) == domain_of(address)


def _clauses(header: str) -> list[str]:
    """Without comments. A sender chooses some of what is quoted, so nothing in quotes can part or pair anything."""
    kept, depth, is_quoted = [], 0, False
    for token in _TOKEN.findall(header):
        if is_quoted:
            is_quoted = token != '"'
            kept.append(re.sub(r"[^\w.@+-]", "_", token) if is_quoted else "")
        elif token in "()":
            if (depth := depth + (1 if token == "(" else -1)) < 0:
                return []
            kept.append(" ")
        elif not depth:
            is_quoted = token == '"'
            kept.append("" if is_quoted else token if len(token) == 1 else "_")
    return [] if depth or is_quoted else "".join(kept).split(";")

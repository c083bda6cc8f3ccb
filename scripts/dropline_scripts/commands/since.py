"""What `--since` takes, in every command that has it."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo

from dropline.util import clock
from dropline.util.errors import ConfigError
from dropline.util.text import one_line


def moment_of(words: str, now: float, local: tzinfo) -> float:
    """A time of day means the latest such time, and a time without a zone is local."""
    moment = None
    with suppress(ValueError, OverflowError, OSError):
        match = re.fullmatch(r"(\d\d?):(\d\d)", words.strip())
        if match:
            today = datetime.fromtimestamp(now, local).replace(hour=int(match[1]), minute=int(match[2]), second=0)
            moment = int((today - timedelta(days=today.timestamp() > now)).timestamp())
        elif re.match(r"\s*\d{4}-", words):
            written = datetime.fromisoformat(words.strip())
            moment = int(written.replace(tzinfo=written.tzinfo or local).timestamp())
        elif re.search("[a-zA-Z]", words):  # a bare 8 is not meant as seconds
            moment = int(now - clock.Duration.parse(words))
    if moment is None or moment > now:
        fault = "will not do" if moment is None else "is in the future"
        raise ConfigError(f'--since "{one_line(words, 60)}" {fault}. Write 12h, 3d, 18:00 or "2025-03-01 18:00".')
    return max(moment, 0)

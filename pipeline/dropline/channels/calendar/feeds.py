"""A channel's calendars, from files and URLs. A URL is often the only key to its calendar, so none is ever shown."""

import re
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from zoneinfo import ZoneInfo

import requests
from dateutil import tz  # type: ignore[import-untyped]

from dropline.channels.calendar import ical
from dropline.channels.calendar.ical import Series
from dropline.channels.calendar.settings import CalendarSettings
from dropline.channels.mail.parse import decode_calendar
from dropline.config import values
from dropline.home import Home
from dropline.util.errors import BadText, DroplineError, Transient, TryAt
from dropline.util.limits import MIB
from dropline.util.text import counted

_MOST = 32 * MIB
_TIMEOUT = 30  # seconds of silence; a whole download may take four times that
_URL = re.compile(r"(?:https?|webcals?)://", re.IGNORECASE)


@dataclass
class Calendars:
    series: list[Series] = field(default_factory=list)
    faults: list[DroplineError] = field(default_factory=list)  # one for each feed that is missing from `series`
    count: int = 0


def zone_of(name: str | None) -> tzinfo:
    zone: tzinfo = ZoneInfo(name) if name else tz.gettz() or UTC
    return zone


def read(home: Home, name: str, settings: CalendarSettings) -> Calendars:
    found = Calendars()
    try:
        secret = settings.secret_feeds(name)
    except DroplineError as error:
        secret, found.faults = [], [DroplineError(str(error).removeprefix(f"channels.{name}: "))]
    for number, feed in enumerate([*settings.feeds, *secret], 1):
        is_url, is_secret = _URL.match(feed), number > len(settings.feeds)
        what = f"feed {number}" if is_url or is_secret else feed
        found.count += 1
        try:
            data = _download(feed, what, settings.ca) if is_url else _load(values.absolute_path(feed, home.root), what)
            if len(data) > _MOST:
                raise BadText(f"{what} is larger than {_MOST // MIB} MB")
            # No calendar shows an event that has no time, so its owner could not find it to correct it.
            found.series += [each for each in ical.read(decode_calendar(data, None), what) if each.has_time]
        except DroplineError as error:
            found.faults.append(error)
    return found


def check(home: Home, name: str, settings: CalendarSettings) -> str:
    found, now = read(home, name, settings), datetime.now(UTC)
    if found.faults:
        raise DroplineError(f"channels.{name}: {found.faults[0]}. Check the feed.")
    try:
        week = sum(len(each.between(now, now + timedelta(7), zone_of(settings.timezone))) for each in found.series)
    except BadText as error:
        raise DroplineError(f"channels.{name}: {error}. Correct or delete it; the others are read.") from None
    return f"{counted(found.count, 'feed')} read; events in the next 7 days: {week}"


def _load(path: str, what: str) -> bytes:
    try:
        with Path(path).open("rb") as file:
            return file.read(_MOST + 1)
    except OSError as error:
        raise DroplineError(f"{what} cannot be read ({error.strerror})") from None


def _download(url: str, what: str, ca: str | None) -> bytes:
    data, deadline = bytearray(), time.monotonic() + 4 * _TIMEOUT
    try:
        url = re.sub(r"(?i)^webcals?:", "https:", url)
        with requests.get(url, timeout=_TIMEOUT, stream=True, verify=ca or True) as answer:
            status, wait = answer.status_code, answer.headers.get("Retry-After", "")
            if status in (429, 503) and wait.isdecimal():
                raise TryAt(f"{what} asks us to wait", time.time() + min(int(wait), 86400))
            if status != 200:
                raise (Transient if status >= 500 else DroplineError)(f"{what} answers with status {status}")
            for chunk in answer.iter_content(65536):
                data += chunk
                if time.monotonic() > deadline:
                    raise Transient(f"{what} takes too long to download")
                if len(data) > _MOST:
                    break
    except requests.exceptions.SSLError:
        raise DroplineError(f"{what} has a certificate that is not trusted (see `ca`)") from None
    except (OSError, ValueError) as error:
        raise Transient(f"{what} cannot be reached ({type(error).__name__})") from None
    return bytes(data)

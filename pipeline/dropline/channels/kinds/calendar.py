"""Moved to `dropline.channels.calendar.channel`. A kind is found only by a class that its module defines."""

from dropline.channels.calendar.channel import CalendarChannel as _Moved


class CalendarChannel(_Moved, frozen=True):
    pass

"""Calendars: invitations, clashes and reminders."""

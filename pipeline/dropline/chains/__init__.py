"""Tickets that build on others, by `after`."""

"""Decisions, as pure functions from plain values to typed results."""

"""Calls to a model server."""

"""Fetches the examples' public data, checks it, and lays it out."""

Files = dict[str, bytes]
"""The contents of files, by their relative paths."""


class DataError(Exception):
    """A failure whose message is for the user."""

"""Re-exports from `dropline.llm.accounts`."""

from dropline.llm.accounts import Entry, entries, folder_of, lock, record, totals

__all__ = ["Entry", "entries", "folder_of", "lock", "record", "totals"]

"""Moved to `dropline.fs`."""

from dropline.fs import load_json as load
from dropline.fs import load_json_folder as load_all
from dropline.fs import save_json as save

__all__ = ["load", "load_all", "save"]

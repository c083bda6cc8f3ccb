"""dropline.yaml: its sections, and how it is parsed, checked and reloaded."""

from dropline.config.core import Config, Repo
from dropline.config.loader import LiveConfig, is_local, load, parse

__all__ = ["Config", "LiveConfig", "Repo", "is_local", "load", "parse"]

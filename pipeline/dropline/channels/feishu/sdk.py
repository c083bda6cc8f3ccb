"""Moved to `dropline.channels.chat.feishu`."""

from dropline.channels.chat.feishu import sdk_module as part

__all__ = ["part"]

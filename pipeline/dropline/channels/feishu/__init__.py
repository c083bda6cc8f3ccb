"""Moved to `dropline.channels.chat.feishu`."""

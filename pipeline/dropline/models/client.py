"""Re-exports from `dropline.llm.client`."""

from dropline.llm.client import Model

__all__ = ["Model"]

"""Re-exports from `dropline.proxy.proxy`."""

from dropline.proxy.proxy import ModelCalls
from dropline.proxy.proxy import Proxy as Doorway

__all__ = ["Doorway", "ModelCalls"]

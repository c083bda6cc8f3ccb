"""Re-exports from `dropline.proxy.proxy_socket`."""

from dropline.proxy.proxy_socket import MOST_CONNECTIONS
from dropline.proxy.proxy_socket import ProxySocket as Threshold

__all__ = ["MOST_CONNECTIONS", "Threshold"]

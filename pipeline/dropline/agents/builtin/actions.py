"""Re-exports from `dropline.agents.builtin.tools`."""

from dropline.agents.builtin.tools import TOOLS, native_tools

__all__ = ["TOOLS", "native_tools"]

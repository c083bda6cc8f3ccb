"""Re-exports from `dropline.config.core`."""

from dropline.config.core import Against
from dropline.config.core import scenario_agent as usual_agent
from dropline.config.core import scenario_settings as settings_of

__all__ = ["Against", "settings_of", "usual_agent"]

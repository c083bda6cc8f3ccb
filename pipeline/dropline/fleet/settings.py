"""Re-exports from `dropline.config.features`."""

from dropline.config.features import Address, FleetSettings, TemporalSettings, label_problem
from dropline.config.features import require_fleet_extra as require_extra

__all__ = ["Address", "FleetSettings", "TemporalSettings", "label_problem", "require_extra"]

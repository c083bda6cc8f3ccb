"""Re-exports from `dropline.config.core`."""

from dropline.config.core import MACHINE_KINDS as KINDS
from dropline.config.core import MACHINE_NAME as NAME
from dropline.config.core import MachineSettings
from dropline.config.core import machine_problem as unknown

__all__ = ["KINDS", "NAME", "MachineSettings", "unknown"]

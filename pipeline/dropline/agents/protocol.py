"""Re-exports from `dropline.agents.job`."""

from dropline.agents.job import Assignment, Job

__all__ = ["Assignment", "Job"]

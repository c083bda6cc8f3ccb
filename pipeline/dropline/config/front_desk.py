"""Re-exports from `dropline.config.features`."""

from dropline.config.features import Level, Rule, Threshold, TriageSettings

__all__ = ["Level", "Rule", "Threshold", "TriageSettings"]

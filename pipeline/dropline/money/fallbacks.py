"""Re-exports from `dropline.llm.breaker`."""

from dropline.llm.breaker import check_fallbacks as check
from dropline.llm.breaker import model_of, models_in, with_model

__all__ = ["check", "model_of", "models_in", "with_model"]

"""Re-exports from `dropline.usage`."""

from dropline.usage import Usage, describe_amount, describe_cost, describe_tokens

__all__ = ["Usage", "describe_amount", "describe_cost", "describe_tokens"]

"""Tasks that are dropped by the clock."""

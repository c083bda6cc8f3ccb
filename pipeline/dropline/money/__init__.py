"""What model calls may cost, what they have cost, and when they must wait."""

"""Where an agent works, and how its change gets out."""

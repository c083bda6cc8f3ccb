"""How scripts are run: alone, or by the scheduler."""

"""How scripts are run: alone, or forked by the scheduler when a file changes."""

"""Workers that Temporal hands rounds to. It carries only the call; the work itself travels over a link to the home."""

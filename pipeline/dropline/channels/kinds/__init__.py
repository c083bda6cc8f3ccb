"""One file for each `kind` of channel, named like it. See docs/extending.md."""

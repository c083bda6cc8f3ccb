"""One file for each `kind` of agent, named like it. See docs/extending.md."""

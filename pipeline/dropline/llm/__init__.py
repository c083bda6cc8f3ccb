"""Models: calling them, relaying the calls of sandboxed agents, and what the calls may cost."""

"""Where agents and checks run: the sandbox, the workspace inside it, and the proxy that is its one way out."""

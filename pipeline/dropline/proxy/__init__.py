"""The one way out of a sandbox: model calls, to which the key is added here, and connections to listed hosts."""

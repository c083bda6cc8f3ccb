"""Where messages come from and go to. Each kind is one module behind the protocol in `protocol`."""

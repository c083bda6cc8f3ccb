"""The agents, each behind the one protocol in `protocol`."""

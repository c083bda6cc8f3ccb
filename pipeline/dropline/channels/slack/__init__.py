"""The `slack` channel, on slack_sdk and Socket Mode."""

"""What Slack and Feishu have in common: rooms, threads, a live connection, and catching up without it."""

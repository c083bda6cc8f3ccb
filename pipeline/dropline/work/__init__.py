"""One attempt at a ticket, and the processes that make attempts."""

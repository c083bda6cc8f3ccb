"""The watchdog, which looks at the line from outside it."""

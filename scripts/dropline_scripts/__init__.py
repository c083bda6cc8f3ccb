"""One small module a script, and the command line."""

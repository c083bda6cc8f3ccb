"""The `github` channel. PyGithub is slow to import, so only `api` does, and only when a request is made."""

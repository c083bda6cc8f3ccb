"""GitHub, Gitea and GitLab: one module each, under what they have in common."""

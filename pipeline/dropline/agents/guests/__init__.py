"""Other makers' agents. Each kind is a dialect: how its program is started, and what its events mean."""

"""What other makers' agents share. Each, in `kinds/`, has a dialect: how it is started, and what its events mean."""

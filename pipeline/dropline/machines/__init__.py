"""Other machines. A round is run from home, and only its workspace, tools and checks are far away."""

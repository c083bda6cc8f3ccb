"""Looking after a home as a whole: checking it, backing it up, moving it and freeing its space."""

"""`dropline eval`: a model and an agent, measured on packaged tasks and triage cases."""

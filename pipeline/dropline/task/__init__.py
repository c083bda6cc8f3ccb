"""The task file: its header, its sections, and what they ask for."""

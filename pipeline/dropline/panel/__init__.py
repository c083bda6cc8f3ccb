"""The web panel: a view of the folders, with no state of its own. docs/panel.md describes it."""

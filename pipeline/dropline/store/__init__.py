"""What is on disk: task files in their folders, records, the journal, and the one way to change them."""

"""An agent tries the product as a newcomer, what it finds becomes drafts, and each fix is tried again."""

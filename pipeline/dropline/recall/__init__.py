"""Every message, thread and ticket has an id. These modules find them, and follow one to its neighbours."""

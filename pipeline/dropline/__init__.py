"""Task files, queues, configuration, workspaces and agents: what the scripts are made of."""

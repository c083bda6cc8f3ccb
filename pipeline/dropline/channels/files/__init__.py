"""The simplest channel: any script drops trigger files in 1-inbox, and each reply is a file in a folder."""

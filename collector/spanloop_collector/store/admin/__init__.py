"""API keys, deletion, backups, and moving a store to a server."""

"""Issues: what is broken in the agent. Some are found, and people make others from their notes, as root causes."""

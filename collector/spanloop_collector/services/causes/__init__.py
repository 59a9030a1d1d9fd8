"""Error analysis: people's notes, the root causes that they are grouped into, and what a cause leads to."""

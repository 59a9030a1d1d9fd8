"""A dataset's failures as a task for a coding agent."""

BRIEF_CHARS = 16_000  # about 4,000 tokens of English

"""The traces that wait to be examined for issues, and the figures of issues."""

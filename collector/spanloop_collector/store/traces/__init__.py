"""Spans, the scores and feedback on them, and queries over many traces."""

"""The tables of each format. A released definition never changes: a change is a step of a new format."""

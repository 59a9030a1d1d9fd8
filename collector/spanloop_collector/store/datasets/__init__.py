"""Datasets, their versions, and stored runs."""

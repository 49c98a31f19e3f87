"""Decide what to look for: the number of topics, seeded topics, and new themes."""

"""The parts of nonnegative matrix factorization: its start, losses, descent and merging."""

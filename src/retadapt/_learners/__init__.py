"""Learners for `compare`. They know no agent by name."""

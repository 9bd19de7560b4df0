"""Checks that a memory, stream, learner, model or policy keeps its contract."""

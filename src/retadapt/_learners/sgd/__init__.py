"""Constant-step SGD on linear models, compiled."""

"""Learners that train PyTorch modules."""

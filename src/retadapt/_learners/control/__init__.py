"""Reinforcement learning: what both of its paths share, and the compiled one."""

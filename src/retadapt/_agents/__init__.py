"""Agents: a memory that weighs tasks, and a start."""

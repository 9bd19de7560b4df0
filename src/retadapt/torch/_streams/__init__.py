"""Streams whose tasks are examples for a network."""

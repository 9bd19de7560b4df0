"""Streams of tasks for `compare`."""

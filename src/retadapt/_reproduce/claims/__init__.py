"""One claim to a file. Each has `test(jobs)`, which returns its `Evidence`."""

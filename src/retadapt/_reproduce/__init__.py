"""`reproduce`: puts claims to tests that could fail."""

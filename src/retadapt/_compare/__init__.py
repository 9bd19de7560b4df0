"""`compare`: who wins at which duration, and why."""

"""How a stream drifts, from one cheap fit per period."""

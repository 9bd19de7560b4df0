"""Speed against peers, measured side by side. Run with `make bench`, or `make bench ONLY=sgd`."""

"""From a file or a frame to typed columns, sorted by time and cut into periods."""

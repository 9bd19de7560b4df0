"""Running cells on cores or a cluster, and keeping them on disk."""

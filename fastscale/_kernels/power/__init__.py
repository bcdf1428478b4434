"""Power profiles."""

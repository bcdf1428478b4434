"""One-shot calls."""

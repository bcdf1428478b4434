"""The one-shot calls."""

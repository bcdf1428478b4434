"""Small, immutable, mergeable statistics: one file a summary."""

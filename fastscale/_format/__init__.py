"""The stored format of maps and summaries, which docs/large-data.md describes."""

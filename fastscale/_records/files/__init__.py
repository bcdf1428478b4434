"""The stored format of maps and summaries, which docs/format.md describes."""

"""The immutable records that a fit gives: maps, plans and summaries, with display and files."""

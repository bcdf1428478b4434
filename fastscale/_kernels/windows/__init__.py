"""The schedule by window: each row of a series is scaled by the rows before it."""

"""Immutable fitted transforms: one file a map."""

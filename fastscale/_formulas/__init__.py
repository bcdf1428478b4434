"""The arithmetic that several methods share."""

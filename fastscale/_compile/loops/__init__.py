"""Loops over arrays. They run the steps of any method, or rearrange values."""

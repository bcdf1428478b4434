"""The schedule by group: a code for each row, and stacks of groups of one size."""

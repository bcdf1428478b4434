"""The family of groups: running a program on each group of rows apart.

`codes.py` gives each row the number of its label. `Grouped` then presents the input with a first
axis of groups among its features, and picks one of three schedules:

    lookups.py    few groups: rows are taken as they lie, and each looks its group's stats up
    segments.py   many groups: all steps run on one group at a time, wherever its rows lie
    stacks.py     all else: groups of one size are copied together, and are an ordinary array

The first two serve light steps on large tables, and the last any method at all.
"""

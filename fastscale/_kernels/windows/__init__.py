"""The family of rolling windows: each row of a series is scaled by the rows before it.

A rolling method runs a fit's own rules and formula, once for each value. Only the summary differs.
For `standard` and `minmax` it is a *tally*, a small state that merges. For `robust` and `rank` it
is the order of the window's values.

    window.py     which rows a window covers        tallies.py    the tallies, as graphs
    runners.py    running a method on some rows     schedule.py   cutting series for the threads
    views.py      any input as tables of series     in_place.py   sections that need no Python
"""

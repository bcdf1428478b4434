"""The dense family: arrays, and whatever gives an array for an index.

`Dense` is the way in. Its `Layout` sees any array as (planes, rows, width), and cuts it into blocks
for the threads. `schedules.py` decides whether a program runs fused or in passes, and one kernel,
in `loops/program.py`, serves both. The other families build on this one.
"""

"""One file or folder for each method, with its map. `base.py` derives every call from it.

A method declares the summary that it needs, and `learn` makes its map from that. It asks nothing
about containers, threads or schedules. `mean_range.py` is the shortest example.
"""

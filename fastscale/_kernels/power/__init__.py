"""The family of power profiles: a feature as a few weighted points, found in one pass.

The search for a power transform's lambda evaluates a likelihood many times. It does so on those
points, and so never reads the data again.

    passes.py     one pass of the kernel        binning.py    choosing the bins, and pooling points
"""

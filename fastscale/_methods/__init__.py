"""One file for each method that has a fit. `base.py` derives every call from it."""

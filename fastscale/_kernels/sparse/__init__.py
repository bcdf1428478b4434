"""The sparse family: CSR and CSC matrices, whose zeros are counted and never built.

`matrix.py` runs a program on the stored values, and `formats.py` turns one format into the other.
"""

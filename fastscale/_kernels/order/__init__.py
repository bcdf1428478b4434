"""The family of order statistics: sorting, quantiles and ranks.

One vectorised quicksort, in `loops/quicksort.py`, does all the sorting and selecting. The drivers
see to it that little has to be sorted:

    runs.py                     features as contiguous, sortable rows
    ranks.py                    from probabilities to ranks, and back to quantiles
    selection.py, brackets.py   exact quantiles, from only the values near each wanted rank
    weighted.py, sparse.py      the same with weights, and for a sparse matrix
    sampler.py, sketching.py    the points of a quantile sketch
    ranking.py                  a result for each value's rank
    knots.py                    the lookup tables of a quantile map
"""

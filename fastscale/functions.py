"""Where pickles of formats 1 and 2 look for the one-shot calls."""

from fastscale._host import keep_pickled_paths

keep_pickled_paths(
    __name__, "exponential linear norms power quantile_norm quantiles ranks zscore", "fastscale"
)

"""All kernels. The builder of each name, in `_compile/loops`, says what it takes."""

from __future__ import annotations

from fastscale._compile.loading import kernels_of

dense = kernels_of("dense.dense")
sparse_pass = kernels_of("sparse.sparse_pass")
find_duplicates = kernels_of("regrouping.find_duplicates")
regroup = kernels_of("regrouping.regroup")
count_stored = kernels_of("regrouping.count_stored")
transpose = kernels_of("transpose.transpose")
sort_runs = kernels_of("sorting.sort_runs")
sort_with_positions = kernels_of("sorting.sort_with_positions")
sort_columns = kernels_of("sorting.sort_columns")
thin_stretches = kernels_of("thinning.thin_stretches")
read_off = kernels_of("sorting.read_off")
assign_by_rank = kernels_of("ranking.assign_by_rank")
filter_runs = kernels_of("filtering.filter_runs")
filter_columns = kernels_of("filtering.filter_columns")
select_weighted = kernels_of("weighted.select_weighted")
filter_weighted = kernels_of("weighted.filter_weighted")
choose_shifts = kernels_of("quadrature.choose_shifts")
condense = kernels_of("quadrature.condense")
number_keys = kernels_of("grouping.number_keys")
renumber = kernels_of("grouping.renumber")
place_rows = kernels_of("grouping.place_rows")
by_code = kernels_of("grouping.by_code")
move_rows = kernels_of("grouping.move_rows")
slide = kernels_of("sliding.slide")
accumulate = kernels_of("sliding.accumulate")
find_windows = kernels_of("sliding.find_windows")
slide_order = kernels_of("sliding_order.slide_order")
index_knots = kernels_of("knots.index_knots")

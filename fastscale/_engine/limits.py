"""Every size at which the engine changes its way of working, in values unless said otherwise."""

#: The longest columns that run all steps in one visit. A tile of them fits the second-level cache,
#: and beyond this a table with a column for each feature is small beside the data.
SHORT_COLUMN = 256
#: The same for a contiguous run.
SHORT_RUN = 1 << 17
#: The same for all of a table, with its rows padded to whole vectors. On one thread it is done
#: about as soon as two passes have woken the others.
SHORT_TABLE = 1 << 20
#: Below this width, a row or a run leaves much of its vectors empty.
NARROW = 256
#: Runs are transposed into columns if there are enough to fill the lanes.
FEWEST_TRANSPOSED = 8

#: A box for one thread. Below the least, waking a thread costs more than it saves.
LEAST_BOX, LARGEST_BOX = 1 << 17, 1 << 20
#: The least box of the linear scalers' passes, which are done with a smaller one too soon.
LEAST_LIGHT_BOX = 1 << 19
#: Each thread gets several boxes, to even out their work, up to so many in all. With more, threads
#: would wait for Python's lock.
SPARE_BOXES = 64
#: A box that has to be copied: it stays in the cache, and is little of the input.
LEAST_COPY, LARGEST_COPY = 1 << 14, 1 << 18
#: What all threads together may hold in copies, however small the input, so that none stays idle.
COPIED_AT_ONCE = 1 << 22
#: Columns that one box spans: their totals and parameters stay in the cache.
WIDEST = 2048
#: The bytes from which a result is written past the cache, into an `out`. New pages gain nothing.
STREAMED_BYTES = 1 << 26

#: Features in a thread's share of a rule.
RULE_SHARE = 1 << 15

#: The rows of a box, and its values, below which folding and transposing cost more than they save.
WORTH_FOLDING, WORTH_TRANSPOSING = 3000, 1 << 13
#: The rows from which a formula with a table for each feature takes a few columns at a time, and
#: how many.
WORTH_LOOKING_UP, LOOKED_UP_TOGETHER = 256, 32

#: The longest columns and runs, and the fewest features, that are quicker to sort side by side.
NETWORK_COLUMN, NETWORK_RUN, NETWORK_FEATURES = 100, 24, 256
#: Features no longer than this are quicker to copy, and select from, than to filter.
COPIED = 40_000
#: So are this many features below this length, whose brackets would be much of the input.
MANY, SELECTED_TOGETHER = 48, 200_000

#: A box of a store, unless one chunk is larger; and a box of its whole features.
STORED_BOX, STORED_FEATURES = 1 << 19, 1 << 20
#: The values in a batch of a lazy frame, and the fewest rows.
BATCH, FEWEST_IN_BATCH = 1 << 19, 1024
#: Frames with fewer cells are converted whole, which is quicker than column by column.
SMALL_FRAME = 1 << 15
#: In one of no more cells than this, a plan reads and writes its columns once for all steps.
TINY_FRAME = 1 << 9
#: pandas frames of no more rows are converted whole too: a copy takes less than making a Series.
SHORT_FRAME = 1 << 12
#: Up to so many columns of a pandas frame are replaced one by one, and more as a block.
FEW_COLUMNS = 16

#: A sparse matrix changes its format for about so many indices at a time, if a segment has so many
#: values among those.
BAND, IN_BAND = 2048, 32

#: Groups that are worked on together. They stay in the cache, and are worth Python's time.
STACK = 1 << 18
#: Rows look up their groups in a table if all groups have no more features than this, and each has
#: so many rows on average. The table then stays in the cache, and is little of the input.
TABLED_FEATURES, TABLED_ROWS = 1 << 17, 64
#: Groups that are stretches of a column stay there if they have so many rows on average.
SEGMENT_ROWS = 8

#: One in this many columns is sorted by group at a time. A cache miss then moves several values.
SORTED_FRACTION = 4
#: The most threads that do so. Each needs a number for each group.
SORTING_THREADS = 32
#: The most separate columns that are worth a call each, for every stack.
FETCHED_COLUMNS = 64

#: The fewest rows in a stretch of a series. Neighbours then fall into different sets of the cache.
STRETCH = 8200
#: Fewer series than this leave the lanes so empty that stretches of each go side by side; how many.
FEW_SERIES, STRETCHES_IN_LANES = 6, 32

"""Every size at which the engine changes its way of working, in values unless said otherwise."""

#: Below this width, a row or a run leaves much of its vectors empty.
NARROW = 256

#: A block for one thread. Below the least, waking a thread costs more than it saves.
LEAST_BLOCK, LARGEST_BLOCK = 1 << 17, 1 << 20
#: The least block of the linear scalers' passes, which are done with a smaller one too soon.
LEAST_LIGHT_BLOCK = 1 << 19
#: A block that has to be copied: it stays in the cache, and is little of the input.
LEAST_COPY, LARGEST_COPY = 1 << 14, 1 << 18
#: Columns that one block spans: their totals and parameters stay in the cache.
WIDEST = 2048

"""Dense input: how it lies in memory or on disk, how it is cut, and where its result goes."""

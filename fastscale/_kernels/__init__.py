"""Running steps on data: the schedules, the cuts, the threads and the merges."""

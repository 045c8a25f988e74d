# A linear classifier for every level, on the same features.
head = dict(type="ParallelHead")

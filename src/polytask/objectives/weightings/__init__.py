"""One file per way to weigh the tasks' losses (`weighting=`)."""

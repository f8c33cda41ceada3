"""Holds a file for each way to weigh the tasks' losses (`weighting=`)."""

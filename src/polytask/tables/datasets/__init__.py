"""Holds one file per data set that `data=` can name."""

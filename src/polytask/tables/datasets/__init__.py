"""One file per data set that `data=` can name."""

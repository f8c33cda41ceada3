"""One file per family of solved models (`model=`)."""

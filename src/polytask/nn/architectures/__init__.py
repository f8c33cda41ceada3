"""One file per way to share between tasks (`model=`)."""

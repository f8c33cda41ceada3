"""One file per way to turn encoded columns into a vector (`encoder=`)."""

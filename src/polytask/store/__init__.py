"""Reading and writing the files that polytask stores, in every released format."""

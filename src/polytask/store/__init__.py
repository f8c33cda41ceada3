"""Reads and writes the files that polytask stores, in every released format."""

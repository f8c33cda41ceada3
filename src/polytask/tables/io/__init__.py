"""Reads files and frames, as people really save them, into columns of a known type."""

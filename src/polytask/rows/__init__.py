"""Holds encoded rows with their labels, in three splits or in shards on disk, and picks the rows of each step."""

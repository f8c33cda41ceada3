"""Encoded rows with their labels: the three splits, shards on disk, and which rows a step gets."""

"""Keeps prepared data on disk."""

"""Holds what every layer shares: batches, metrics, registries, settings, errors and files."""

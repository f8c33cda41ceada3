"""Devices, and training on several ranks."""

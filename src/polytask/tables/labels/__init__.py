"""Turns label columns into tasks, their values and their weights."""

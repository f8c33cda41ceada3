"""From label columns to tasks, their values and their weights."""

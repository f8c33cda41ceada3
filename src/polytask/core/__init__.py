"""What every layer shares: tasks, batches, registries, errors and files."""

"""Turns batches into training steps and scores, whether they come from encoded rows or from a user's loaders."""

"""Trains, scores and stores a network on a user's own backbone and loaders."""

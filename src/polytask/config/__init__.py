"""Composing and checking settings."""

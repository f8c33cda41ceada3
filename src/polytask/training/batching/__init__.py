"""Picks the rows that each step trains on."""

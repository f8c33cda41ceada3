"""Composes settings with Hydra, and checks them."""

"""Defines a trained model of encoded rows, and the modules that it may hold."""

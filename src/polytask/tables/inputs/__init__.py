"""Gives input columns their roles, fits their features, and encodes rows."""

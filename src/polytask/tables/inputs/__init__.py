"""From input columns to their roles, their fitted features, and encoded rows."""

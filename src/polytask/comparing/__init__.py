"""`polytask compare`: several models and their yardsticks, over several seeds, on the same rows."""

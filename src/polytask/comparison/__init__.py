"""`polytask compare` trains several models and their baselines, over several seeds, on the same rows."""

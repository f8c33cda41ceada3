"""`model=auto`: ordinary runs of several models over folds, within a time budget, and their blend."""

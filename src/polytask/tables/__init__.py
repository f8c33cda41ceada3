"""Turns a user's table into encoded, labelled and split rows. `prepare.py` has the steps in order."""

"""The kinds of module that a stored model may hold."""

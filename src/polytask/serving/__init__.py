"""Serves a saved model over HTTP, for `polytask serve`."""

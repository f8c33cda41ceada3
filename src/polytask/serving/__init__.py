"""`polytask serve`: a saved model behind HTTP."""

"""Finding held-out rows that are not new to the model, because they share an id with training rows."""

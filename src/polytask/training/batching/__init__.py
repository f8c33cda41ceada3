"""Which rows a step trains on."""

"""From a user's table to encoded, labelled and split rows."""

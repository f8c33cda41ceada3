"""Offers `MultiTaskModule` and `TableDataModule` to a Trainer of the user's own."""

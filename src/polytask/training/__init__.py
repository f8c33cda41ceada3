"""The neural learner. Only it and `lightning_api` import Lightning."""

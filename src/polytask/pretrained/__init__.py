"""Loads and runs pretrained text and image models from Hugging Face, which are called backbones here."""

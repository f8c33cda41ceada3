"""Pretrained text and image models from Hugging Face, called backbones here."""

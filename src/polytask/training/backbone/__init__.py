"""Builds a network on top of a user's own `nn.Module`."""

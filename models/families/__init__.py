"""Component families, shared by every model that mixes."""

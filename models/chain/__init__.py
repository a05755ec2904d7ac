"""Exact inference on linear chains, which knows no model."""

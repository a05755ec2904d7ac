"""Variational inference: conjugate guides for our models, and autoguides for any."""

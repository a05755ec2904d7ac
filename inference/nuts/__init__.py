"""NUTS for any NumPyro function, and tuned for our models."""

"""Discrete Bayesian and Markov networks, with one engine for exact inference in both."""

"""Fitting taggers, and predicting and scoring with them."""

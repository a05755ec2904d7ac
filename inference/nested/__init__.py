"""Hierarchical LDA: its starts, methods, summaries and predictions."""

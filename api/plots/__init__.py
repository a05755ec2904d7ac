"""Figures. Each function draws on the Matplotlib figure that it is given, and returns it."""

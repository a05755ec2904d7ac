"""Simulation-based calibration (Talts, Betancourt, Simpson, Vehtari and Gelman, 2018)."""

"""Gibbs sweeps and the exact moves that help them mix."""

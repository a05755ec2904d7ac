"""Side-by-side timings and scores against the peers."""

"""What the methods share for topic models: running, invariants, prediction and alignment."""

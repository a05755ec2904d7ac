"""What every method needs for a mixture: starts, invariants, predictions and summaries."""

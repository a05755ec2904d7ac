"""How posteriors are computed, summarised, diagnosed and compared."""

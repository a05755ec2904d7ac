"""Inference for hidden Markov models, beyond the updates in `gibbs`, `nuts` and `svi`."""

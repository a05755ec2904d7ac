"""The Pitman-Yor language model: its sampler and predictions."""

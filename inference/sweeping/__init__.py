"""Methods for the models whose Gibbs sweeps run on the host: hierarchical LDA, the language model and the buffet."""

"""What mixtures and hidden Markov models share: components of one family, and a label for each row."""

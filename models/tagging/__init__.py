"""Models that give each token of a sentence a label."""

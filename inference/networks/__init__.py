"""Learning the tables of a network."""

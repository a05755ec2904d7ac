"""The processes behind the models, for teaching and for choosing priors."""

from stickbreak.inference.gibbs.conjugate import beta_binomial_gibbs, dirichlet_multinomial_gibbs
from stickbreak.models.processes import (
    ChineseRestaurant,
    DirichletProcess,
    Measure,
    buffet,
    buffet_log_prob,
    franchise,
    nested_restaurant,
)

__all__ = [
    "ChineseRestaurant",
    "DirichletProcess",
    "Measure",
    "beta_binomial_gibbs",
    "buffet",
    "buffet_log_prob",
    "dirichlet_multinomial_gibbs",
    "franchise",
    "nested_restaurant",
]

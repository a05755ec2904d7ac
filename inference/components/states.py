"""What the recorded draws of mixtures and hidden Markov models have in common."""

from typing import Any

import numpy as np

LARGE_SHARE = 0.02
PROBES = 7
MONITORED_ROWS = 512
_SHARED = ("log_weights", "hyper", "counts", "group_table", "group_concentrations", "transition_table")


def large_size(num_rows: int) -> int:
    """The size from which a component counts as large."""
    return min(num_rows, max(2, int(np.ceil(LARGE_SHARE * num_rows))))


def parameters(states: dict[str, Any]) -> dict[str, Any]:
    """The family's sites among recorded states."""
    return {name: value for name, value in states.items() if name not in _SHARED}


def default_draws(num_rows: int) -> int:
    """How many draws a prediction averages. The more rows were fitted, the less the draws differ."""
    return int(np.clip(2e6 / num_rows, 20, 4000))

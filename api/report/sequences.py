"""The sections of a report that only a hidden Markov model has."""

from collections.abc import Mapping

from matplotlib.figure import Figure

from stickbreak import wording
from stickbreak.plots import sequences as plots
from stickbreak.report.blocks import Block, Section, picture, table
from stickbreak.results import Fit
from stickbreak.sequence_fit import SequenceFit


def findings(fits: Mapping[str, Fit]) -> list[Section]:
    """The states and transitions of the first fit."""
    name, fit = next(iter(fits.items()))
    if not isinstance(fit, SequenceFit):
        return []
    steps = f"The first {plots.MOST_STEPS:,} steps" if len(fit.values) > plots.MOST_STEPS else "The steps"
    columns = f" of the first {plots.MOST_COLUMNS} columns" * (len(fit.columns) > plots.MOST_COLUMNS)
    caption = (
        f"{steps}{columns}, coloured by their likeliest state. Below: that state, paler where it is less sure; the "
        "probability of another state; and the probability that the state has just changed."
    )
    overview, omitted = wording.state_overview(fit, intervals=True)
    states: list[Block] = [wording.state_count(fit), picture(plots.series(Figure(), fit), caption)]
    states += [f"Posterior means, with 90% intervals. {omitted}", table(overview)]
    transitions: list[Block] = [
        picture(plots.transitions(Figure(), fit), "Where each state leads, and how long it lasts, with 90% intervals."),
        "The probability of each next state. What a row lacks of 1 is the chance of a new state.",
        table(wording.transition_overview(fit, shortened=True)),
    ]
    return [(f"States under {name}" if len(fits) > 1 else "States", states), ("Transitions", transitions)]

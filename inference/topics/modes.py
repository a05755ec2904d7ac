"""What it means for the user when the chains of a topic or feature model do not agree."""

from collections.abc import Callable

from stickbreak.inference.diagnostics import Diagnosis, Finding, worst_rhat
from stickbreak.inference.posterior import Posterior
from stickbreak.inference.topics.alignment import SAME_TOPIC
from stickbreak.models.base import NDArray

_APART_RHAT = 1.1


def explain_modes(
    found: Diagnosis, posterior: Posterior, aligned: Callable[[], tuple[NDArray | None, NDArray]], noun: str = "topics"
) -> Diagnosis:
    """`aligned` gives any shares of the tokens, and the stability."""
    failed = {finding.check for finding in found.problems}
    restarts = "restarts" in failed and posterior.info["pooled"] > 1
    if not (restarts or ("R-hat" in failed and posterior.shape[0] > 1 and worst_rhat(posterior) > _APART_RHAT)):
        return found
    (weights, stability), runs = aligned(), "restarts" if restarts else "chains"
    stable = stability >= SAME_TOPIC
    share = "" if weights is None else f" ({weights[stable].sum():.0%} of the tokens)"
    message = (
        f"The {runs} disagree. A short run may still be drifting, but on real data they usually sit in different "
        f"modes, which more draws do not cure. This affects the number of {noun}, the concentrations and every "
        f"interval: read them as rough. It does not spoil predictions, which average over the {runs}, nor the "
        f"{stable.sum():,} of {len(stable):,} {noun}{share} that recur with a stability of at least {SAME_TOPIC}."
        + " Do not interpret the others."
        * (not stable.all())
    )
    return Diagnosis((*found.findings, Finding("modes", False, message)))

"""A Metropolis move of all of a document's tokens of one topic to a topic that it does not use.

Where a document has few topics, its tokens hold each other in place, and one at a time they seldom leave.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from stickbreak.inference.gibbs.word_lists import ONE, add_one, find, take_one
from stickbreak.inference.native import inner, uniform
from stickbreak.models.base import NDArray
from stickbreak.models.random import GOLDEN

_LEAST_SHARE = 0.25
"""Of its document, for a topic to be offered a jump. The move leaves that share as it is."""


@inner
def jump(
    words: Int[NDArray, "n"],
    labels: Int[NDArray, "n"],
    state: Any,
    own: Float[NDArray, "T"],
    shapes: Float[NDArray, "T"],
    smoothing: float,
    repeats: Float[NDArray, "V"],
    seed: Any,
) -> tuple[Any, Any]:
    """Returns the topic left and the one taken, which are the same when nothing moves.

    `own` counts the document's topics, and `repeats` is zeroed scratch space. It uses three seeds, up to `seed`.
    """
    chosen = np.uint64(uniform(seed) * len(words))
    word, old = words[chosen], np.uint64(labels[chosen])
    size, moving, strength = own[old], 0.0, 0.0
    if size < _LEAST_SHARE * len(words):
        return old, old
    for token in range(len(words)):
        moving += (words[token] == word) & (labels[token] == old)
    for shape in shapes:
        strength += shape
    new = _propose(state, word, old, moving, shapes, strength, uniform(seed - GOLDEN))
    if own[new] > 0:
        return old, old

    # The tokens leave `old` from the last and enter `new` from the first. A product is cheaper than a sum of logs.
    counts, totals, padding, moved = state.counts, state.totals, smoothing * len(repeats), 0.0
    back = counts[find(state, word, old)] - moving + shapes[old] / strength
    logs, ratio = 0.0, back / (counts[find(state, word, new)] + shapes[new] / strength)
    for token in range(len(words)):
        if labels[token] == old:
            each = words[token]
            ratio *= (counts[find(state, each, new)] + repeats[each] + smoothing) / (totals[new] + moved + padding)
            ratio *= shapes[new] + moved
            repeats[each] += 1
            moved += 1
            ratio /= (counts[find(state, each, old)] - repeats[each] + smoothing) / (totals[old] - moved + padding)
            ratio /= shapes[old] + (size - moved)
            if not 1e-50 < ratio < 1e50:
                logs, ratio = logs + np.log(ratio), 1.0
    accepted = np.log(uniform(seed - GOLDEN - GOLDEN) / ratio) < logs
    for token in range(len(words)):
        repeats[words[token]] = 0
        if accepted and labels[token] == old:
            take_one(state, words[token], find(state, words[token], old))
            add_one(state, words[token], new)
            labels[token] = new
    if not accepted:
        return old, old
    totals[old] -= size
    totals[new] += size
    own[old], own[new] = 0, size
    return old, new


@inner
def _propose(
    state: Any, word: Any, old: Any, moving: float, shapes: Float[NDArray, "T"], strength: float, point: float
) -> Any:
    """The topic of one of the word's tokens that do not move, or of one more that follows the prior."""
    first, mass, topic = state.starts[word], 1.0 - moving, np.uint64(0)
    for at in range(first, first + state.sizes[word]):
        mass += state.counts[at]
    left = point * mass
    for at in range(first, first + state.sizes[word]):
        left -= state.counts[at] - moving * (state.topics[at] == old)
        if left < 0:
            return np.uint64(state.topics[at])
    left *= strength
    while topic + ONE < len(shapes) and left >= shapes[topic]:
        left -= shapes[topic]
        topic += ONE
    return topic

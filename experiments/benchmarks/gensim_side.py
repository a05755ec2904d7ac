"""gensim's side of a race. It has no build for our Python, so this script for another imports nothing of ours."""

import sys
import time

import numpy as np
from scipy import sparse


def main(counts_file: str, results_file: str, max_time: str = "") -> None:
    """`HdpModel` with its defaults, which make one pass unless given a time. Only training is timed."""
    from gensim.models import HdpModel

    counts = sparse.load_npz(counts_file)
    bags = [list(zip(row.indices.tolist(), row.data.tolist(), strict=True)) for row in counts]
    words, started = {word: str(word) for word in range(counts.shape[1])}, time.perf_counter()
    model = HdpModel(bags, words, random_state=0, max_time=float(max_time) if max_time else None)
    seconds = time.perf_counter() - started
    np.savez(results_file, seconds=seconds, shares=model.inference(bags), topics=model.get_topics())


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Tagged sentences, laid out as CRF++ prints them."""

import codecs
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxtyping import Shaped

from stickbreak.inference.tagging.predictive import Predictive
from stickbreak.io.atomic import replacing
from stickbreak.models.base import NDArray


def layout(part: Predictive, rows: Shaped[NDArray, "N C"], names: NDArray, verbose: int, nbest: int) -> Iterator[str]:
    """`rows` has the pieces of text that come before each token's tag, and `names` that of each label."""
    split = part.sentences.split
    if not verbose and not nbest:
        pieces = np.column_stack([rows, (names + "\n")[part.best_path()]])
        pieces[part.sentences.bounds[1:][part.sentences.lengths > 0] - 1, -1] += "\n"
        yield "".join(pieces.ravel().tolist())
        return
    marginals = part.marginals() if verbose else np.zeros((len(rows), 1))
    every = "".join(f"\t{name.replace('%', '%%')}/%f" for name in names)
    for own, chances, paths in zip(split(rows.sum(1)), split(marginals), part.best_paths(nbest or 1), strict=True):
        ends = [every % tuple(row) for row in chances.tolist()] if verbose > 1 else [""] * len(own)
        for rank, (path, probability) in enumerate(paths if len(own) else []):
            yield f"# {rank} {probability:f}\n" if nbest else f"# {probability:f}\n"
            for row, label, token, end in zip(own, path, chances, ends, strict=True):
                yield f"{row}{names[label]}/{token[label]:f}{end}\n" if verbose else f"{row}{names[label]}\n"
            yield "\n"


def write(pieces: Iterable[str], path: Path | None, encoding: str) -> None:
    """In the encoding of the input."""
    encoded = codecs.iterencode(pieces, codecs.lookup(encoding).name.removesuffix("-sig"))
    if path is None:
        sys.stdout.buffer.writelines(encoded)
        return
    with replacing(path) as scratch, pa.output_stream(str(scratch)) as file:  # compresses by the file's ending
        for piece in encoded:
            file.write(piece)

"""python-crfsuite on CRF++ files, with the features built as its users build them: in Python, token by token."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

Rows = list[list[str]]
_MACRO = re.compile(r"%x\[(-?\d+),(\d+)\]")
_MARGIN = 8


def read(file: Path) -> list[Rows]:
    blocks = file.read_text("utf-8").split("\n\n")
    return [[line.split() for line in block.splitlines()] for block in blocks if block.strip()]


def featuriser(template: Path) -> Callable[[Rows], list[tuple[str, ...]]]:
    lines = [line for line in template.read_text("utf-8").splitlines() if line.startswith("U")]
    rules = [(_MACRO.sub("{}", line).format, [(int(r), int(c)) for r, c in _MACRO.findall(line)]) for line in lines]
    before, after = [f"_B{at}" for at in range(-_MARGIN, 0)], [f"_B+{at + 1}" for at in range(_MARGIN)]

    def features(rows: Rows) -> list[tuple[str, ...]]:
        columns, size = [[*before, *column, *after] for column in zip(*rows, strict=True)], len(rows)
        keys = [
            map(fill, *(columns[column][_MARGIN + row : _MARGIN + row + size] for row, column in macros), strict=True)
            for fill, macros in rules
        ]
        return list(zip(*keys, strict=True))

    return features


def learn(template: Path, train: Path, model: Path, algorithm: str, settings: dict[str, Any]) -> tuple[float, int, int]:
    """The last objective, the iterations and the number of weights."""
    import pycrfsuite

    trainer, features = pycrfsuite.Trainer(algorithm, settings, verbose=False), featuriser(template)
    for rows in read(train):
        trainer.append(features(rows), [row[-1] for row in rows])
    trainer.train(str(model))
    log = trainer.logparser
    return log.last_iteration["loss"], len(log.iterations), log.featgen_num_features


def tag(template: Path, model: Path, file: Path, out: Path | None = None) -> list[list[str]]:
    import pycrfsuite

    tagger, features = pycrfsuite.Tagger(), featuriser(template)
    tagger.open(str(model))
    sentences = read(file)
    found = [tagger.tag(features(rows)) for rows in sentences]
    if out:
        with out.open("w", encoding="utf-8") as stream:
            for rows, labels in zip(sentences, found, strict=True):
                stream.writelines("\t".join([*row, label]) + "\n" for row, label in zip(rows, labels, strict=True))
                stream.write("\n")
    return found

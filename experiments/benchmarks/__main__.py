"""Run the benchmarks and print each ratio."""

import argparse
import sys
from pathlib import Path
from typing import Any

import pandas as pd

from stickbreak.experiments.benchmarks import language, mixture, networks, sequences, stages, taggers, topics
from stickbreak.experiments.script import show
from stickbreak.models.base import InputError


def _noted(row: dict[str, Any]) -> dict[str, Any]:
    print(f"  done: {row}", file=sys.stderr)
    return row


def main() -> None:
    modules = mixture, topics, sequences, taggers, language, networks, stages
    known = {benchmark.__name__: benchmark for module in modules for benchmark in module.BENCHMARKS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(known)} (default: all)")
    parser.add_argument("-o", "--output", type=Path, default=Path("results/benchmarks"), help="default: %(default)s")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"no benchmark is named {unknown.pop()}")
    for name in options.names or known:
        print(f"{name}: {known[name].__doc__}", flush=True)
        try:
            show(pd.DataFrame(map(_noted, known[name]())), options.output / f"{name}.csv")
        except InputError as error:
            parser.exit(1, f"error: {error}\n")


if __name__ == "__main__":
    main()

"""The command line's grammar. It imports nothing heavy, so `--help` is instant."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

FAMILIES = (
    "gaussian",
    "diagonal",
    "student-t",
    "poisson",
    "negative-binomial",
    "bernoulli",
    "categorical",
    "multinomial",
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"stickbreak: error: {message} (see {self.prog} --help)\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="stickbreak", description="Bayesian nonparametric models that say whether their answer can be trusted."
    )
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(within: Any, name: str, summary: str, output: str, json: bool = True) -> argparse.ArgumentParser:
        sub: argparse.ArgumentParser = within.add_parser(name, help=summary, description=summary.capitalize() + ".")
        sub.add_argument("-o", "--output", type=Path, action="append", default=[], metavar="OUT", help=output)
        if json:
            sub.add_argument("--json", action="store_true", help="print the results as JSON")
        sub.add_argument("--traceback", action="store_true", help=argparse.SUPPRESS)
        return sub

    models = commands.add_parser("fit", help="fit a model to a file").add_subparsers(
        dest="model", required=True, metavar="MODEL"
    )
    outputs = "a folder for everything, or a file: .nc (fit), .html (report), .csv, .tsv, .xlsx or .parquet (labels)"
    mixture = command(models, "mixture", "cluster a table and estimate its density", outputs)
    _table_arguments(mixture)
    _mixture_arguments(mixture)
    _inference_arguments(mixture)

    predict = command(
        commands,
        "predict",
        "label and score new rows with a saved fit",
        "a table file; without it, CSV on standard output",
    )
    predict.add_argument("fit", type=Path, metavar="FIT", help="a saved fit (.nc)")
    _table_arguments(predict)

    compare = command(commands, "compare", "compare saved fits of the same data", "an HTML report")
    compare.add_argument("fits", type=Path, nargs="+", metavar="FIT", help="two or more saved fits")

    report = command(
        commands,
        "report",
        "write the report of a saved fit, or of a comparison",
        "the HTML file (default: beside the first fit)",
        json=False,
    )
    report.add_argument("fits", type=Path, nargs="+", metavar="FIT", help="one or more saved fits")

    demo = command(commands, "demo", "compare NUTS and SVI on real data", outputs + " (default: stickbreak-demo.html)")
    demo.add_argument("data", nargs="?", choices=("galaxies", "faithful", "penguins"), default="galaxies")
    return top


def _table_arguments(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("file", type=Path, metavar="FILE", help="a CSV, TSV, Excel or Parquet file")
    group = sub.add_argument_group("reading (worked out from the file unless given)")
    group.add_argument("--delimiter", metavar="CHARACTER", type=lambda text: "\t" if text in ("tab", r"\t") else text)
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help=". or ,")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns"
    )
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")
    group.add_argument("--encoding", default="utf-8-sig", metavar="NAME", help="default: UTF-8")


def _mixture_arguments(sub: argparse.ArgumentParser) -> None:
    group = sub.add_argument_group("model")
    names: dict[str, Any] = {"action": "append", "default": [], "metavar": "A,B"}
    group.add_argument(
        "--columns", **names, help="the columns to model (default: all that suit the family, but no identifiers)"
    )
    group.add_argument("--exclude", **names, help="columns to leave out")
    group.add_argument(
        "--family",
        choices=FAMILIES,
        metavar="NAME",
        help=", ".join(FAMILIES) + " (default: gaussian, or bernoulli for 0s and 1s)",
    )
    group.add_argument("--categorical", **names, help="further columns to model as labels")
    group.add_argument("--counts", **names, help="further columns to model as Poisson counts")
    prior = group.add_mutually_exclusive_group()
    prior.add_argument("--concentration", type=float, metavar="X", help="fix the concentration (default: learned)")
    prior.add_argument("--expected-clusters", type=float, metavar="X", help="the prior mean of the number of clusters")
    group.add_argument("--discount", type=float, default=0.0, metavar="X", help="the Pitman-Yor discount")
    group.add_argument(
        "--truncation", type=int, metavar="N", help="the number of sticks (default: grown until it does not bind)"
    )


def _inference_arguments(sub: argparse.ArgumentParser) -> None:
    group = sub.add_argument_group("inference (chosen by the diagnostics unless given)")
    group.add_argument(
        "--method", choices=("nuts", "svi", "gibbs"), action="append", default=[], help="repeat it to compare methods"
    )
    group.add_argument("--seed", type=int, default=0, metavar="N")
    for name in ("chains", "draws", "warmup", "steps", "batch-size"):
        group.add_argument(f"--{name}", type=int, metavar="N")
    group.add_argument("--guide", choices=("conjugate", "mean-field", "low-rank", "full"))

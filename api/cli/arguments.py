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

_NAMES: dict[str, Any] = {"action": "append", "default": [], "metavar": "A,B"}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"stickbreak: error: {message} (see {self.prog} --help)\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(
        prog="stickbreak", description="Bayesian nonparametric models that say whether their answer can be trusted."
    )
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(within: Any, name: str, summary: str, output: str | None, json: bool = True) -> argparse.ArgumentParser:
        sub: argparse.ArgumentParser = within.add_parser(name, help=summary, description=summary.capitalize() + ".")
        if output:
            sub.add_argument("-o", "--output", type=Path, action="append", default=[], metavar="OUT", help=output)
        if json:
            sub.add_argument("--json", action="store_true", help="print the results as JSON")
        sub.add_argument("--traceback", action="store_true", help=argparse.SUPPRESS)
        return sub

    models = commands.add_parser("fit", help="fit a model to a file").add_subparsers(
        dest="model", required=True, metavar="MODEL"
    )
    outputs = "a folder for everything, or a file: .nc (fit), .html (report), .csv, .tsv, .xlsx or .parquet (labels)"
    for name, summary in (
        ("mixture", "cluster a table and estimate its density"),
        ("hdp-mixture", "find clusters that groups of rows share"),
    ):
        mixture = command(models, name, summary, outputs)
        _file_arguments(mixture, documents=False)
        _mixture_arguments(mixture, grouped=name == "hdp-mixture")
        _inference_arguments(mixture)
    hmm = command(models, "hmm", "find the states of sequences, and where they change", outputs)
    _file_arguments(hmm, documents=False)
    _sequence_arguments(hmm)
    _inference_arguments(hmm)
    for name, summary in (
        ("hdp", "find topics in documents, and their number"),
        ("lda", "find a given number of topics"),
        ("hlda", "find a tree of topics"),
    ):
        topics = command(models, name, summary, outputs.replace("labels", "documents"))
        _file_arguments(topics, documents=True)
        _topic_arguments(topics, name)
        _inference_arguments(topics)
    _language_arguments(command(models, "lm", "learn an n-gram language model", outputs.replace("labels", "levels")))
    buffet = command(
        models, "ibp", "find the latent features of a table's rows", outputs.replace("labels", "rows' features")
    )
    _file_arguments(buffet, documents=False)
    _buffet_arguments(buffet)
    _inference_arguments(buffet)

    learned = command(models, "network", "learn a network's tables from cases", outputs.replace("labels", "tables"))
    _file_arguments(learned, documents=False)
    group = learned.add_argument_group("model")
    group.add_argument(
        "--structure", type=Path, required=True, metavar="NETWORK", help="a BIF or UAI file, for its graph"
    )
    group.add_argument("--concentration", type=float, metavar="X", help="a Bayesian network's prior count (default: 1)")
    group.add_argument("--scale", type=float, metavar="X", help="the prior sd of a Markov network's logs (default: 1)")
    _inference_arguments(learned)

    drawn = "a drawing of the graph with its marginals (.svg, .png, .pdf), or the answer as a table"
    _query_arguments(command(commands, "network", "answer questions about a network; by default, its marginals", drawn))

    crf = commands.add_parser("crf", help="train and run a tagger, on CRF++'s files and flags")
    actions = crf.add_subparsers(dest="command", required=True, metavar="ACTION")
    _learn_arguments(command(actions, "learn", "train a tagger", None))
    _test_arguments(command(actions, "test", "tag sentences, or cut raw text into words", None))

    predict = command(
        commands,
        "predict",
        "label or score new rows, sequences or texts with a saved fit",
        "a table file; without it, CSV on standard output",
    )
    predict.add_argument("fit", type=Path, metavar="FIT", help="a saved fit (.nc)")
    _file_arguments(predict, documents=True)

    perplexity = command(commands, "perplexity", "score new text with a saved language or topic model", None)
    perplexity.add_argument("fit", type=Path, metavar="FIT", help="a saved fit (.nc)")
    _file_arguments(perplexity, documents=True)

    generate = command(commands, "generate", "draw sentences from a saved language model", None)
    generate.add_argument("fit", type=Path, metavar="FIT", help="a saved fit (.nc)")
    generate.add_argument("-n", "--count", type=int, default=10, metavar="N", help="default: %(default)s")
    generate.add_argument("--prefix", default="", metavar="TEXT", help="how each sentence starts")
    generate.add_argument("--max-tokens", type=int, default=500, metavar="N", help="default: %(default)s")
    generate.add_argument("--seed", type=int, default=0, metavar="N")

    compare = command(commands, "compare", "compare saved fits of the same data", "an HTML report")
    compare.add_argument("fits", type=Path, nargs="+", metavar="FIT", help="two or more saved fits")
    compare.add_argument("--held-out", type=Path, metavar="FILE", help="for taggers, labelled sentences to score on")
    _sentence_arguments(compare)

    report = command(
        commands,
        "report",
        "write the report of a saved fit, or of a comparison",
        "the HTML file (default: beside the first fit)",
        json=False,
    )
    report.add_argument("fits", type=Path, nargs="+", metavar="FIT", help="one or more saved fits")
    _map_argument(report)

    demo = command(commands, "demo", "compare NUTS and SVI on real data", outputs + " (default: stickbreak-demo.html)")
    demo.add_argument("data", nargs="?", choices=("galaxies", "faithful", "penguins"), default="galaxies")
    return top


def _file_arguments(sub: argparse.ArgumentParser, documents: bool, sentences: bool = False) -> None:
    others = "; or text with a document a line, a folder of texts, LDA-C, UCI or Matrix Market" * documents
    others += "; or text with a sentence a line" * sentences
    sub.add_argument("file", type=Path, metavar="FILE", help=f"a CSV, TSV, Excel or Parquet file{others}")
    group = sub.add_argument_group("reading (worked out from the file unless given)")
    if documents or sentences:
        group.add_argument(
            "--format", choices=("lines", "table", *("ldac", "uci", "mm") * documents), help="of the text"
        )
        group.add_argument("--column", metavar="NAME", help="the column of a table that holds the text")
    if documents:
        group.add_argument("--words", type=Path, metavar="FILE", help="for counts, the word of each number, one a line")
    _layout_arguments(group)


def _query_arguments(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("network", type=Path, metavar="FILE", help="a BIF or UAI file, or a saved fit (.nc) for intervals")
    sub.add_argument("-e", "--evidence", action="append", metavar="A=a,B=b", help="the states that were seen")
    sub.add_argument("--evidence-file", type=Path, metavar="FILE", help="a UAI evidence file")
    sub.add_argument("--loopy", action="store_true", help="approximate marginals, for a network too large to be exact")
    sub.add_argument("-q", "--query", action="append", metavar="A,B", help="the marginals of only these variables")
    question = sub.add_argument_group("other questions").add_mutually_exclusive_group()
    question.add_argument("--cases", dest="file", type=Path, metavar="TABLE", help="the marginals for each of its rows")
    question.add_argument("--joint", action="append", metavar="A,B", help="their distribution together")
    question.add_argument("--most-probable", action="store_true", help="the likeliest assignment of all variables")
    question.add_argument("--sample", type=int, metavar="N", help="draw so many cases")
    question.add_argument("--independent", nargs=2, metavar=("A,B", "C,D"), help="yes, or a trail that joins them")
    question.add_argument("--blanket", metavar="A", help="its Markov blanket")
    sub.add_argument("--given", action="append", metavar="A,B", help="for --independent, besides any evidence")
    sub.add_argument("--seed", type=int, default=0, metavar="N", help="for --sample")
    _layout_arguments(sub.add_argument_group("reading (worked out from the file unless given)"))


def _layout_arguments(group: Any) -> None:
    group.add_argument("--delimiter", metavar="CHARACTER", type=lambda text: "\t" if text in ("tab", r"\t") else text)
    group.add_argument("--decimal", choices=(".", ","), metavar="MARK", help=". or ,")
    group.add_argument(
        "--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns"
    )
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")
    group.add_argument("--encoding", default="utf-8-sig", metavar="NAME", help="default: UTF-8")


def _choice_of_columns(group: Any) -> None:
    group.add_argument(
        "--columns", **_NAMES, help="the columns to model (default: all that suit the family, but no identifiers)"
    )
    group.add_argument("--exclude", **_NAMES, help="columns to leave out")


def _column_arguments(group: Any, families: tuple[str, ...], default: str) -> None:
    _choice_of_columns(group)
    group.add_argument(
        "--family",
        choices=families,
        metavar="NAME",
        help=f"{', '.join(families)} (default: {default})",
    )
    group.add_argument("--categorical", **_NAMES, help="further columns to model as labels")
    group.add_argument("--counts", **_NAMES, help="further columns to model as Poisson counts")


def _sequence_arguments(sub: argparse.ArgumentParser) -> None:
    group = sub.add_argument_group("sequences")
    group.add_argument("--sequence", metavar="NAME", help="the column that says which sequence a row belongs to")
    group.add_argument("--time", metavar="NAME", help="the column that orders the rows (default: the file's order)")
    group.add_argument(
        "--format",
        choices=("table", "characters"),
        help="characters: text with a sequence a line (default for a .txt file of prose)",
    )
    group.add_argument("--alphabet", metavar="TEXT", help="characters that new text may have besides the file's")
    group = sub.add_argument_group("model")
    _column_arguments(group, (*FAMILIES, "autoregressive"), "gaussian, bernoulli for 0s and 1s, categorical for labels")
    group.add_argument("--order", type=int, metavar="N", help="the lags of the autoregressive family (default: 1)")
    group.add_argument("--states", type=int, metavar="N", help="fix the number of states (default: learned)")
    _stick_arguments(group, group)
    group.add_argument("--transition-concentration", type=float, metavar="X", help="fix it (default: learned)")
    staying = group.add_mutually_exclusive_group()
    staying.add_argument("--stickiness", type=float, metavar="X", help="fix it, from 0 to below 1 (default: learned)")
    staying.add_argument("--expected-dwell", type=float, metavar="X", help="the prior mean of the steps in a visit")


def _mixture_arguments(sub: argparse.ArgumentParser, grouped: bool) -> None:
    group = sub.add_argument_group("model")
    _column_arguments(group, FAMILIES, "gaussian, or bernoulli for 0s and 1s")
    prior = group.add_mutually_exclusive_group()
    _stick_arguments(prior, group)
    if grouped:
        group.add_argument(
            "--group", **_NAMES, required=True, help="the group column; for nested groups, outermost first"
        )
        group.add_argument("--group-concentration", type=float, metavar="X", help="fix it (default: learned)")
        group.add_argument("--per-group", action="store_true", help="learn a concentration for each group")
    else:
        prior.add_argument(
            "--expected-clusters", type=float, metavar="X", help="the prior mean of the number of clusters"
        )
        group.add_argument("--discount", type=float, default=0.0, metavar="X", help="the Pitman-Yor discount")


def _stick_arguments(prior: Any, group: Any) -> None:
    group.add_argument(
        "--truncation", type=int, metavar="N", help="the number of sticks (default: grown until it does not bind)"
    )
    prior.add_argument("--concentration", type=float, metavar="X", help="fix the concentration (default: learned)")


def _learned_arguments(group: Any, *names: str) -> None:
    for name in names:
        group.add_argument(f"--{name}", type=float, metavar="X", help="fix it (default: learned)")


def _language_arguments(sub: argparse.ArgumentParser) -> None:
    _file_arguments(sub, documents=False, sentences=True)
    group = sub.add_argument_group("model")
    group.add_argument("--order", type=int, default=3, metavar="N", help="the length of the n-grams (default: 3)")
    group.add_argument("--unit", choices=("words", "characters"), default="words", help="default: words, cut at spaces")
    group.add_argument("--min-count", type=int, default=1, metavar="N", help="a rarer token becomes <unk>")
    _learned_arguments(group, "discount", "strength")
    group = sub.add_argument_group("inference (chosen by the diagnostics unless given)")
    group.add_argument("--method", choices=("gibbs",), action="append", default=[])
    _method_arguments(group, ("chains", "draws", "warmup"), ())


def _buffet_arguments(sub: argparse.ArgumentParser) -> None:
    group = sub.add_argument_group("model")
    _choice_of_columns(group)
    group.add_argument("--likelihood", choices=("gaussian", "binary"), help="default: binary if all cells are 0 or 1")
    _stick_arguments(group, group)
    _learned_arguments(group, "signal", "noise")


def depth(text: str) -> int | str:
    return text if text == "auto" else int(text)


def _topic_arguments(sub: argparse.ArgumentParser, model: str) -> None:
    group = sub.add_argument_group("model")
    if model == "hlda":
        group.add_argument("--depth", type=depth, default=3, metavar="N", help="the levels (default: 3), or auto")
        group.add_argument("--max-depth", type=int, metavar="N", help="for --depth auto (default: 8)")
        group.add_argument("--branches", type=int, metavar="N", help="a node's sticks under NUTS and SVI")
        _learned_arguments(group, "concentration")
    else:
        if model == "lda":
            group.add_argument("--topics", type=int, required=True, metavar="N", help="the number of topics")
        else:
            _stick_arguments(group, group)
        group.add_argument("--stream", action="store_true", help="fit by SVI without holding the documents in memory")
        _map_argument(group)
    _learned_arguments(group, "doc-concentration", "smoothing")
    group = sub.add_argument_group("vocabulary")
    group.add_argument(
        "--stop-words", metavar="LIST", help="english, none or a file (default: text loses English ones and numbers)"
    )
    group.add_argument("--min-docs", type=int, default=0, metavar="N", help="drop words in fewer documents")
    group.add_argument("--max-share", type=float, default=1.0, metavar="X", help="drop words in a larger share of them")
    group.add_argument("--max-words", type=int, metavar="N", help="keep only the most frequent")
    group.add_argument("--keep-case", action="store_true", help="do not put text in lower case")


def _map_argument(within: Any) -> None:
    within.add_argument("--map", choices=("tsne", "umap"), help="how a report lays out documents (default: tsne)")


def _sentence_arguments(sub: argparse.ArgumentParser) -> Any:
    group = sub.add_argument_group("reading sentences")
    group.add_argument("--format", choices=("columns", "conllu"), help="default: worked out from the file")
    group.add_argument("--unknown", metavar="MARK", help="the label that stands for a missing one (in CoNLL-U: _)")
    group.add_argument("--encoding", default="utf-8-sig", metavar="NAME", help="default: UTF-8")
    return group


def cost(text: str) -> float | str:
    return text if text == "auto" else float(text)


def _learn_arguments(sub: argparse.ArgumentParser) -> None:
    built_in = "or for built-in features, words or characters; or hmm for the hidden Markov tagger"
    sub.add_argument("template", type=Path, metavar="TEMPLATE", help=f"a CRF++ template; {built_in}")
    sub.add_argument("train", type=Path, metavar="TRAIN", help="a column file with the label last, or CoNLL-U")
    sub.add_argument("model", type=Path, metavar="MODEL", help="the file to write")
    group = sub.add_argument_group("model")
    group.add_argument(
        "-c",
        "--cost",
        type=cost,
        metavar="X",
        help="the prior's variance, or for L1 its scale (default: 1); auto learns it",
    )
    group.add_argument("-f", "--freq", type=int, metavar="N", help="leave out attributes seen fewer times")
    group.add_argument("-a", "--algorithm", type=str.upper, choices=("CRF", "CRF-L2", "CRF-L1"), help="default: CRF-L2")
    group.add_argument(
        "--pairs",
        choices=("seen", "all-transitions", "all"),
        help="the attribute-label pairs with a weight: seen (the default, as in CRFsuite) or all (as in CRF++)",
    )
    group = _sentence_arguments(sub)
    group.add_argument(
        "--segment", action="store_true", help="learn to cut text into words, from CoNLL-U or spaced text"
    )
    group.add_argument("--columns", metavar="A,B", help="the CoNLL-U fields of a token (default: form)")
    group.add_argument("--label", metavar="FIELD", help="the CoNLL-U field to predict (default: upos)")
    group = sub.add_argument_group("inference")
    group.add_argument("--method", choices=("map", "svi", "nuts"), default="map", help="default: map, a point estimate")
    group.add_argument(
        "-e",
        "--eta",
        "--tolerance",
        dest="tolerance",
        type=float,
        metavar="X",
        help="stop when ten steps gain a smaller share (default: 0.0001)",
    )
    group.add_argument("-m", "--maxiter", "--steps", dest="steps", type=int, metavar="N", help="the most steps")
    group.add_argument(
        "-p", "--thread", "--threads", dest="threads", type=int, metavar="N", help="default: one for each core"
    )
    _method_arguments(
        group, ("chains", "draws", "warmup", "batch-size", "restarts"), ("mean-field", "low-rank", "full")
    )


def _test_arguments(sub: argparse.ArgumentParser) -> None:
    sub.add_argument("files", type=Path, nargs="*", metavar="FILE", help="default: standard input")
    sub.add_argument("-m", "--model", type=Path, required=True, metavar="MODEL")
    sub.add_argument(
        "-v", "--verbose", type=int, choices=(0, 1, 2), default=0, help="1: probabilities; 2: of every label"
    )
    sub.add_argument("-n", "--nbest", type=int, default=0, metavar="N", help="the N best labellings")
    sub.add_argument(
        "-o", "--output", type=Path, metavar="OUT", help="default: standard output; a .conllu gets the tags filled in"
    )
    sub.add_argument("--evaluate", action="store_true", help="print scores against the file's labels, and no tags")
    sub.add_argument("--report", type=Path, metavar="OUT.html", help="evaluate, and write a report on the file")
    _sentence_arguments(sub)


def _inference_arguments(sub: argparse.ArgumentParser) -> None:
    group = sub.add_argument_group("inference (chosen by the diagnostics unless given)")
    group.add_argument(
        "--method", choices=("nuts", "svi", "gibbs"), action="append", default=[], help="repeat it to compare methods"
    )
    counts = "chains", "draws", "warmup", "steps", "batch-size", "restarts"
    _method_arguments(group, counts, ("conjugate", "mean-field", "low-rank", "full"))


def _method_arguments(group: Any, counts: tuple[str, ...], guides: tuple[str, ...]) -> None:
    group.add_argument("--seed", type=int, default=0, metavar="N")
    for name in counts:
        group.add_argument(f"--{name}", type=int, metavar="N")
    if guides:
        group.add_argument("--guide", choices=guides)

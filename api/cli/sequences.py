"""What the commands do for a hidden Markov model."""

import sys
import unicodedata
from argparse import Namespace
from functools import partial
from itertools import islice
from typing import Any

import pandas as pd

from stickbreak import models, wording
from stickbreak.cli.families import family_and_columns, named_columns
from stickbreak.cli.jobs import Job, read_table, refuse_options, with_results
from stickbreak.inference.components.run import check_method, default_method
from stickbreak.io.export import TABLE_ENDINGS
from stickbreak.io.lines import lines
from stickbreak.io.tables import Table
from stickbreak.models.base import InputError
from stickbreak.models.sequences import CHARACTER, arrange, clocks
from stickbreak.sequence_fit import SequenceFit

TABLES = ("labels.csv", "states.csv", "segments.csv", "transitions.csv")
_TABLE_OPTIONS = ("delimiter", "decimal", "header", "sheet", "sequence", "time")
_COLUMN_OPTIONS = ("columns", "exclude", "categorical", "counts")
_TOP_LINES = 200


def _holds_text(options: Namespace) -> bool:
    """A .txt file does if it is mostly letters, unless it has tabs or repeats its lines as a column of labels does."""
    if options.format or ".txt" not in options.file.name.lower():
        return bool(options.format == "characters")
    if any(getattr(options, name) not in (None, []) for name in (*_TABLE_OPTIONS, *_COLUMN_OPTIONS)):
        return False
    top = [line.strip() for line in islice(lines(options.file.expanduser(), options.encoding), _TOP_LINES)]
    filled, marks = list(filter(None, top)), "".join(top).replace(" ", "")
    wordy = 2 * sum(map(str.isalpha, marks)) > len(marks) and "\t" not in marks
    if repeats := wordy and 2 * len(set(filled)) <= len(filled):
        print("Reading a table of labels, since lines repeat (--format characters reads text)", file=sys.stderr)
    return wordy and not repeats


def _read_text(options: Namespace) -> tuple[dict[str, str], pd.DataFrame]:
    """Each line that is not blank, by its number, and a table with a row for each character."""
    refuse_options(options, _TABLE_OPTIONS, "text")
    numbered = enumerate(lines(options.file.expanduser(), options.encoding), 1)
    texts = {
        str(number): unicodedata.normalize("NFC", line).replace("\xa0", " ").rstrip()
        for number, line in numbered
        if line.strip()
    }
    if not texts:
        raise InputError(f"{options.file}: the file is empty")
    table, layout = arrange(texts, None, None)
    numbers = pd.Series(list(map(int, texts))).repeat(layout.lengths).to_numpy()
    return texts, pd.DataFrame({"line": numbers, CHARACTER: table[CHARACTER].to_numpy()})


def _read_table(options: Namespace, sequence: str | None, time: str | None) -> Table:
    """Names of sequences stay as typed, since 1.1 and 1.10 differ. With names or times, an empty row has no place."""
    parsed, typed = read_table(options)
    kept = (typed.notna() & (typed.astype(str) != "")).any(axis=1) | (sequence is None and time is None)
    if sequence is not None and sequence in typed:
        parsed = parsed.assign(**{sequence: typed[sequence]})
    return Table(parsed[kept], typed[kept])


def job(options: Namespace) -> Job:
    names = ("transition_concentration", "stickiness", "expected_dwell", "sequence", "time", "alphabet")
    settings = {name: getattr(options, name) for name in names}
    if options.family != "autoregressive":
        refuse_options(options, ["order"], "a family that is not autoregressive")
    if text := _holds_text(options):
        if options.family not in (None, "categorical") or any(getattr(options, name) for name in _COLUMN_OPTIONS):
            raise InputError("text has one column of characters, whose family is categorical")
        print("Reading each line as a sequence of characters (--format table reads columns)", file=sys.stderr)
        data, rows = _read_text(options)
    else:
        table = _read_table(options, options.sequence, options.time)
        data, roles = table.parsed, [name for name in (options.sequence, options.time) if name is not None]
        if options.family or any(getattr(options, name) for name in ("categorical", "counts")):
            skipped = [*roles, *clocks(*arrange(data, options.sequence, options.time))]
            settings["family"], settings["columns"] = family_and_columns(options, data, skipped)
        elif options.columns or options.exclude:  # the model then chooses the family
            data = data.drop(columns=named_columns(data, options.exclude))
            settings["columns"] = named_columns(data, options.columns) or None
    if options.states is None:
        model: Any = models.InfiniteHMM(concentration=options.concentration, truncation=options.truncation, **settings)
    else:
        refuse_options(options, ("concentration", "truncation"), "a fixed number of states")
        model = models.HMM(options.states, **settings)
    prepared = model.prepare(data)
    rows = rows if text else table.for_export(prepared.schema.columns)
    return Job(model, data, rows, default_method(prepared), partial(check_method, prepared))


def _by_row(fit: SequenceFit) -> dict[str, Any]:
    table = fit.segmentation()
    return {name: table[name].to_numpy() for name in ("state", "uncertainty", "change_probability")}


def tables(fit: SequenceFit, rows: pd.DataFrame) -> list[pd.DataFrame]:
    segments = fit.segments()
    if fit.model.time:
        segments.insert(2, "start_time", rows[fit.model.time].to_numpy()[segments["row"]])
    return [with_results(rows, _by_row(fit)), fit.states(), segments, wording.transition_overview(fit)]


def predict(fit: SequenceFit, options: Namespace) -> tuple[pd.DataFrame, dict[str, Any]]:
    refuse_options(options, ("column", "words"), "a hidden Markov model")
    tabular = options.format or set(TABLE_ENDINGS) & set(map(str.lower, options.file.suffixes))
    if options.format == "lines" or (fit.columns == [CHARACTER] and not tabular):
        data, rows = _read_text(options)
    else:
        table = _read_table(options, fit.model.sequence, fit.model.time)
        data, rows = table.parsed, table.for_export(fit.columns)
    series = fit.encode(data)
    chances, changes = fit.smoothed(series)
    by_step = {"state": chances.argmax(1), "uncertainty": (1 - chances.max(1)).clip(0), "change_probability": changes}
    results = {name: series.layout.by_row(values) for name, values in by_step.items()}
    return rows, results | {"log_density": series.layout.by_row(fit.step_scores(series))}


def findings(fit: SequenceFit) -> list[str | pd.DataFrame]:
    overview, omitted = wording.state_overview(fit, intervals=False)
    transitions = wording.transition_overview(fit, shortened=True)
    return [wording.state_count(fit), overview, *filter(None, [omitted]), "Transitions and dwell times:", transitions]


def data_json(fit: SequenceFit) -> dict[str, Any]:
    sizes = {"sequences": len(fit.layout.lengths), "steps": len(fit.values)}
    return sizes | {"columns": fit.columns, "left_out": fit.left_out}


def fit_json(fit: SequenceFit) -> dict[str, Any]:
    return {
        "num_states": len(fit.transitions()),
        "states": fit.states().to_dict("records"),
        "transitions": fit.transitions().to_numpy(),
        "dwell_times": fit.dwell_times().to_dict("records"),
        **dict(zip(("labels", "uncertainty", "change_probabilities"), _by_row(fit).values(), strict=True)),
    }

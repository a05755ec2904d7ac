"""Results on standard output, as text or as JSON. JSON holds no timings or paths."""

import json
import math
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from stickbreak import wording
from stickbreak.cli.kinds import kind_of
from stickbreak.comparison import Comparison
from stickbreak.inference.tagging.evaluation import Evaluation
from stickbreak.results import Fit


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _plain(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show_json(results: dict[str, Any]) -> None:
    print(json.dumps(_plain(results), allow_nan=False))


def _wrapped(text: str, indent: str = "") -> str:
    return "\n".join(textwrap.fill(line, 100, subsequent_indent=indent) for line in text.splitlines())


def show_fits(fits: Sequence[Fit], comparison: Comparison | None, as_json: bool) -> None:
    first = fits[0]
    if as_json:
        data = kind_of(first).data_json(first)
        compared = {"comparison": _comparison_json(comparison)} if comparison else {}
        show_json(data | {"fits": {fit.method: _fit_json(fit) for fit in fits}} | compared)
        return
    print(_wrapped(f"{first.describe_data()}\nModel: {first.run.model_name}"))
    for fit in fits:
        print(f"\n== {fit.title} ==", _wrapped(wording.effort(fit)), _wrapped(repr(fit.diagnose()), "     "), sep="\n")
        for part in kind_of(fit).findings(fit):
            print("", _wrapped(part) if isinstance(part, str) else part.to_string(index=False), sep="\n")
    if comparison:
        print("\n== Comparison ==")
        show_comparison(comparison, as_json=False)


def show_comparison(comparison: Comparison, as_json: bool) -> None:
    if as_json:
        show_json(_comparison_json(comparison))
    else:
        print(repr(comparison).removesuffix(comparison.verdict) + _wrapped(comparison.verdict))


def show_evaluation(result: Evaluation, as_json: bool) -> None:
    if as_json:
        show_json(result.scores | {"by_type": result.by_type.to_dict("index")})
    else:
        print(result, result.by_type.to_string(float_format="{:.4f}".format, index_names=False), sep="\n\n")


def _fit_json(fit: Fit) -> dict[str, Any]:
    diagnosis = fit.diagnose()
    return {
        "diagnostics": {"ok": diagnosis.ok, "findings": list(map(asdict, diagnosis.findings))},
        "settings": fit.info,
        "summary": fit.summary().to_dict("index"),
        **kind_of(fit).fit_json(fit),
    }


def _comparison_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "reference": next(iter(comparison.fits)),
        "status": comparison.status,
        "verdict": comparison.verdict,
        "quantities": comparison.table.reset_index().to_dict("records"),
        "scores": comparison.scores.drop(columns="seconds").to_dict("index"),
    }

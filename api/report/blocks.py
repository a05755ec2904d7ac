"""The pieces of a report, and the page that holds them. Every text is escaped on the way in."""

import base64
import io
import warnings
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from stickbreak.io.atomic import replacing
from stickbreak.results import FilePath
from stickbreak.wording import number

_MOST_ROWS = 60


class Picture(NamedTuple):
    image: str
    caption: str


class Table(NamedTuple):
    columns: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    omitted: int


type Block = str | Picture | Table
type Section = tuple[str, list[Block]]


def picture(figure: Figure, caption: str) -> Picture:
    svg = io.BytesIO()
    # Text stays text, so the browser's fonts cover the scripts that Matplotlib's do not.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "stickbreak"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(svg, format="svg", dpi=200, metadata={"Date": None})
    return Picture(base64.b64encode(svg.getvalue()).decode(), caption)


def table(frame: pd.DataFrame, most: int = _MOST_ROWS) -> Table:
    def cell(value: Any) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        return number(value) if isinstance(value, float) else str(value)

    rows = [list(map(cell, row)) for row in frame.head(most).itertuples(index=False)]
    return Table(
        list(map(str, frame.columns)), [dtype.kind in "iuf" for dtype in frame.dtypes], rows, len(frame) - len(rows)
    )


def write_page(path: FilePath, **content: Any) -> Path:
    source = files("stickbreak.report").joinpath("report.html").read_text("utf-8")
    page = jinja2.Environment(autoescape=True, trim_blocks=True).from_string(source).render(content)
    with replacing(path) as scratch:
        scratch.write_text(page, "utf-8")
    return Path(path)

"""Sets of rules: CRF++ templates, and the built-in ones for words and for characters."""

import re
import unicodedata
from dataclasses import dataclass, field

from stickbreak.models.base import InputError
from stickbreak.models.tagging.attributes import Macro, Rule

MOST_RULES = 1000
FARTHEST_ROW = 100
TRANSITIONS = Rule("B", on_transitions=True)
_MACRO = re.compile(r"%x\[ *([-+]?\d{1,9}) *, *(\d{1,9}) *\]")


@dataclass(frozen=True, repr=False)
class Template:
    """A CRF++ template. `source` names it in errors."""

    text: str
    source: str = field(default="the template", compare=False)

    def __post_init__(self) -> None:
        if not 0 < len(self._numbered()) <= MOST_RULES:
            raise InputError(f"{self.source} has {len(self._numbered()):,} U and B lines; it needs 1 to {MOST_RULES:,}")

    def __repr__(self) -> str:
        return f"Template(<lines: {len(self._numbered())}>)"

    def rules(self, width: int) -> tuple[Rule, ...]:
        """For tokens of `width` columns besides the label."""
        for number, rule in self._numbered().items():
            if beyond := [macro.column for macro in rule.macros if macro.column >= width]:
                raise InputError(
                    f"{self.source}, line {number}: there is no column {beyond[0]}; the tokens have {width} besides "
                    "the label, counted from 0"
                )
        return tuple(self._numbered().values())

    def _numbered(self) -> dict[int, Rule]:
        lines = enumerate((line.strip() for line in unicodedata.normalize("NFC", self.text).splitlines()), 1)
        return {number: self._rule(number, line) for number, line in lines if line and line[0] != "#"}

    def _rule(self, number: int, line: str) -> Rule:
        macros, texts = tuple(Macro(*map(int, pair)) for pair in _MACRO.findall(line)), _MACRO.split(line)[::3]  # type: ignore[arg-type]
        if line[0] not in "UB":
            problem = "a line must begin with U, B or #"
        elif any(re.search(r"%|x\[.*,.*\]", text) for text in texts):
            problem = "a macro must be written %x[row,column]"
        elif any(abs(macro.row) > FARTHEST_ROW for macro in macros):
            problem = f"a macro may look at most {FARTHEST_ROW} rows away"
        else:
            return Rule("{}".join(text.replace("{", "{{").replace("}", "}}") for text in texts), macros, line[0] == "B")
        raise InputError(f"{self.source}, line {number}: {problem}, not {line[:60]!r}")


def _window(view: str, *spans: tuple[int, ...], column: int = 0) -> list[Rule]:
    """A rule for each span of rows, with keys such as "lower[-1,0]=new/york"."""
    name = view or (f"column{column}" if column else "token")
    return [
        Rule(
            f"{name}[{','.join(map(str, span))}]={'/'.join(['{}'] * len(span))}",
            tuple(Macro(row, column, view) for row in span),
        )
        for span in spans
    ]


_FIVE = (-2,), (-1,), (0,), (1,), (2,)
_PAIRS = (-1, 0), (0, 1)


def _shared(width: int) -> list[Rule]:
    spans = *_FIVE, (-2, -1), *_PAIRS, (1, 2), (-1, 0, 1)
    further = [rule for column in range(1, width) for rule in _window("", *spans, column=column)]
    return [Rule("bias"), *further, TRANSITIONS]


def for_words(width: int) -> tuple[Rule, ...]:
    affixes = "prefix1", "prefix2", "prefix3", "suffix1", "suffix2", "suffix4"
    return (
        *_window("", (0,)),
        *_window("lower", *_FIVE, *_PAIRS),
        *(rule for view in affixes for rule in _window(view, (0,))),
        *(rule for view in ("suffix3", "shape") for rule in _window(view, (-1,), (0,), (1,))),
        *_shared(width),
    )


def for_characters(width: int) -> tuple[Rule, ...]:
    triples = (-2, -1, 0), (-1, 0, 1), (0, 1, 2)
    return (
        *_window("", *_FIVE, (-2, -1), *_PAIRS, (1, 2), (-1, 1), *triples),
        *_window("class", (0,), *_PAIRS, (-1, 0, 1)),
        *_shared(width),
    )


BUILT_IN = {"words": for_words, "characters": for_characters}

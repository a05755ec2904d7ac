"""Reading networks: BIF, and UAI with its evidence files."""

import itertools
import re
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from stickbreak.io.lines import lines, reading
from stickbreak.models.base import InputError, NDArray, require_memory
from stickbreak.models.networks.base import Network
from stickbreak.models.networks.elimination import cells
from stickbreak.models.networks.kinds import BayesianNetwork, MarkovNetwork
from stickbreak.models.networks.variables import Variables

_QUOTED = r'"[^"\n]*"'
_COMMENT = re.compile(rf"({_QUOTED})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_PROPERTY = re.compile(rf'({_QUOTED})|(?<=[{{;])\s*+property\s(?:{_QUOTED}|[^;"])*+(?=;)')
_BLOCK = re.compile(r"\s*+(network|variable|probability)\b([^{}]*+)\{((?:[^{}]++|\{[^{}]*+\})*+)\}[\s;]*+")
_STATES = re.compile(r"[\s;]*+type\s+discrete\s*\[\s*(\d+)\s*\]\s*\{([^{}]*)\}[\s;]*+")
_ENTRY = re.compile(r"\s*+(?:(table|default)\b|\((.*)\))([^()]*+)", re.DOTALL)


def read_network(path: str | PathLike[str], *, encoding: str = "utf-8-sig") -> Any:
    """Read a `BayesianNetwork` from a BIF file, or it or a `MarkovNetwork` from a UAI file. Files may be gzipped.

    A UAI file's variables and states are named "0", "1" and so on.
    """
    text = _text(path, encoding)
    with reading(path):
        return _uai(text) if re.match(r"(?i)\s*(MARKOV|BAYES)\b", _uncommented(text)) else _bif(text)


def read_evidence(path: str | PathLike[str], network: Network, *, encoding: str = "utf-8-sig") -> dict[str, str]:
    """Read a UAI evidence file: the number of variables seen, then the number of each and of its state."""
    words, states = _uncommented(_text(path, encoding)).split(), list(network.states.items())
    with reading(path):
        numbers = list(map(_whole, words))
        if not numbers:
            raise InputError("it is empty; a file for no evidence holds 0")
        numbers = numbers[1:] if numbers[0] == 1 and len(numbers) % 2 == 0 else numbers  # it may first count the cases
        if len(numbers) != 1 + 2 * numbers[0]:
            raise InputError(
                "it must hold one case: the number of variables seen, then a variable and a state for each"
            )
        evidence: dict[str, str] = {}
        for variable, state in zip(numbers[1::2], numbers[2::2], strict=True):
            if variable >= len(states) or state >= len(states[variable][1]):
                raise InputError(f"the network has no variable {variable} with a state {state}")
            name, own = states[variable]
            if evidence.setdefault(name, own[state]) != own[state]:
                raise InputError(f"variable {variable} is given two states")
        return evidence


def _text(path: str | PathLike[str], encoding: str) -> str:
    if not (file := Path(path).expanduser()).is_file():
        raise InputError(f"{path}: no such file")
    return "".join(lines(file, encoding))


def _uncommented(text: str) -> str:
    return re.sub(r"#[^\n]*", "", text)


def _whole(word: str) -> int:
    if not word.isdecimal():
        raise InputError(f"{word[:40]!r} stands where a whole number belongs")
    return int(word)


def _uai(text: str) -> Network:
    kind, *rest = _uncommented(text).split()
    words = iter(rest)

    def take(count: int) -> list[str]:
        if count > len(rest) or len(taken := list(itertools.islice(words, count))) < count:
            raise InputError("the file ends too soon")
        return taken

    def counted() -> list[str]:
        return take(_whole(*take(1)))

    sizes = list(map(_whole, counted()))
    scopes, tables = [list(map(_whole, counted())) for _ in range(_whole(*take(1)))], []
    for number, scope in enumerate(scopes):
        if max(scope, default=0) >= len(sizes):
            raise InputError(
                f"factor {number} names variable {max(scope)}, and there are {len(sizes)}, numbered from 0"
            )
        if len(entries := counted()) != cells(scope, sizes):
            raise InputError(
                f"factor {number} has {len(entries)} entries, and its variables need {cells(scope, sizes)}"
            )
        tables.append(np.array(entries, float).reshape([sizes[variable] for variable in scope]))
    if extra := next(words, None):
        raise InputError(f"{extra[:40]!r} follows the last table")
    states = dict(enumerate(sizes))
    # The competitions' BAYES files often have evidence folded into their tables, which then are plain factors.
    one_each = sorted(scope[-1] for scope in scopes if scope) == list(states) and len(scopes) == len(states)
    if kind.upper() == "MARKOV" or not (one_each and all(np.abs(table.sum(-1) - 1).max() < 1e-3 for table in tables)):
        return MarkovNetwork(states, list(zip(scopes, tables, strict=True)))
    return BayesianNetwork(
        states,
        {scope[-1]: scope[:-1] for scope in scopes},
        {scope[-1]: table for scope, table in zip(scopes, tables, strict=True)},
    )


def _names(text: str) -> list[str]:
    """Parted by commas, or if there are none, by spaces."""
    parts = re.findall(rf'{_QUOTED}|[^,"]+' if "," in re.sub(_QUOTED, "", text) else rf'{_QUOTED}|[^\s"]+', text)
    return [part.strip().strip('"') for part in parts if part.strip()]


def _blocks(text: str) -> Iterator[tuple[int, str, str, str]]:
    """Each one's line, kind, heading and body."""
    for ignored in (_COMMENT, _PROPERTY):
        text = ignored.sub(lambda found: found[1] or " " + "\n" * found[0].count("\n"), text).rstrip()
    at, line = 0, 1
    while at < len(text):
        if not (found := _BLOCK.match(text, at)):
            rest = text[at:].lstrip()
            line += text.count("\n", at, len(text) - len(rest))
            raise InputError(f"line {line}: {rest[:30]!r} does not start a whole block of BIF, nor a UAI file")
        yield line + text.count("\n", at, found.start(1)), found[1], found[2], found[3]
        at, line = found.end(), line + found[0].count("\n")


def _bif(text: str) -> BayesianNetwork:
    states: dict[str, list[str]] = {}
    parents, tables, blocks = {}, {}, list(_blocks(text))
    for line, kind, heading, body in blocks:
        if kind == "variable":
            name, found = heading.strip().strip('"'), _STATES.fullmatch(body)
            if not found or len(own := _names(found[2])) != int(found[1]) or name in states:
                raise InputError(f"line {line}: declare {name!r} once, as type discrete [ N ] {{ its N states }}")
            states[name] = own
    if not states:
        raise InputError("it declares no variable")
    variables = Variables.of(states)
    for line, kind, heading, body in blocks:
        if kind == "probability":
            try:
                name, *above = (
                    name
                    for part in heading.strip().removeprefix("(").removesuffix(")").split("|")
                    for name in ([part.strip()] if part.strip() in states else _names(part))
                )
                variables.numbers([name, *above])
                if name in tables:
                    raise InputError(f"{name!r} has a second table")
                parents[name], tables[name] = above, _table(body, name, above, variables)
            except ValueError as error:
                raise InputError(f"block at line {line}: {error}") from None
    return BayesianNetwork(states, parents, tables or None)


def _table(body: str, name: str, parents: list[str], variables: Variables) -> NDArray:
    """In a `table` entry the variable itself changes slowest, and its last parent fastest."""
    shape = [len(variables.states[own]) for own in (*parents, name)]
    require_memory(32 * cells(range(len(shape)), shape), f"the table of {name!r}", "give it fewer parents")
    codes = [{state: code for code, state in enumerate(variables.states[parent])} for parent in parents]
    table, filled, default = np.zeros(shape), np.zeros(shape[:-1], bool), None
    row: Any
    for entry in filter(str.strip, body.split(";")):
        if not (found := _ENTRY.fullmatch(entry)):
            raise InputError(f"{entry.strip()[:40]!r} is not a row of probabilities; is a semicolon missing?")
        values: Any = list(map(float, found[3].replace(",", " ").split()))
        if len(values) != (wanted := table.size if found[1] == "table" else shape[-1]):
            raise InputError(f"{entry.strip()[:40]!r} has {len(values)} probabilities, and {name!r} needs {wanted}")
        if found[1] == "default":
            default = values
            continue
        if found[1]:
            row, values = ..., np.moveaxis(np.reshape(values, [shape[-1], *shape[:-1]]), 0, -1)
        else:
            given = [found[2].strip().strip('"')] if len(parents) == 1 else _names(found[2])
            if len(given) != len(parents) or not all(map(dict.__contains__, codes, given, strict=True)):
                raise InputError(f"({found[2]}) are not states of {', '.join(parents) or 'any parent'}")
            row = tuple(map(dict.__getitem__, codes, given, strict=True))
        if filled[row].any():
            raise InputError(f"{entry.strip()[:40]!r} repeats a row of {name!r}")
        table[row], filled[row] = values, True
    if not filled.all():
        if default is None:
            lacking = (
                variables.states[parent][code] for parent, code in zip(parents, np.argwhere(~filled)[0], strict=True)
            )
            raise InputError(f"{name!r} has no probabilities for ({', '.join(lacking)})")
        table[~filled] = default
    return table

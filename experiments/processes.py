"""Figures of what the processes do."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from stickbreak.experiments.script import run_script, show
from stickbreak.models.base import NDArray
from stickbreak.plots.style import DATA_COLOUR, colour, panels
from stickbreak.processes import ChineseRestaurant, DirichletProcess

_ALPHA, _CUSTOMERS, _REPEATS = 2.0, 30, 4000


def _law(counts: list[int]) -> NDArray:
    return np.bincount(counts, minlength=_CUSTOMERS + 1) / len(counts)


def _distance(law: NDArray, exact: NDArray) -> float:
    return float(np.abs(law - exact).sum() / 2)


def _one_law(panel: Any, rng: np.random.Generator) -> dict[str, float]:
    process, restaurant = DirichletProcess(_ALPHA, stats.norm()), ChineseRestaurant(_ALPHA)
    ways: dict[str, Callable[[], NDArray]] = {
        "sticks": lambda: process.sample(rng).sample(_CUSTOMERS, rng),
        "urn": lambda: process.urn(_CUSTOMERS, rng),
        "restaurant": lambda: restaurant.sample(_CUSTOMERS, rng),
    }
    exact, found = restaurant.num_tables(_CUSTOMERS), {}
    panel.bar(range(len(exact)), exact, color=DATA_COLOUR, label="exact")
    for index, (name, draw) in enumerate(ways.items()):
        law = _law([len(set(draw())) for _ in range(_REPEATS)])
        panel.plot(np.arange(len(law)) + (index - 1) / 4, law, ".", color=colour(index), label=name)
        found[f"total variation from the exact law: {name}"] = _distance(law, exact)
    panel.set(
        title="One law, three ways", xlabel=f"distinct values among {_CUSTOMERS}", ylabel="probability", xlim=(0, 14)
    )
    return found


def _growth(panel: Any, rng: np.random.Generator, discount: float) -> dict[str, float]:
    restaurant, sizes = ChineseRestaurant(_ALPHA, discount), np.geomspace(1, 100_000, 41).round().astype(int)
    runs = np.array([np.maximum.accumulate(restaurant.sample(sizes[-1], rng))[sizes - 1] + 1 for _ in range(40)])
    panel.plot(sizes, runs.T, color=DATA_COLOUR, linewidth=0.5)
    panel.plot(sizes, runs.mean(0), ".", color=colour(0), label="mean of 40")
    panel.plot(sizes, restaurant.expected_tables(sizes), color=colour(1), label="exact mean")
    title = f"A power of n, at discount {discount}" if discount else "Tables grow as alpha log n"
    panel.set(title=title, xlabel="customers", ylabel="tables", xscale="log", yscale="log" if discount else "linear")
    heights = np.log(runs.mean(0)) if discount else runs.mean(0)
    name = f"exponent of n, at discount {discount}" if discount else f"tables for each unit of log n, at alpha {_ALPHA}"
    return {name: np.polyfit(np.log(sizes[20:]), heights[20:], 1)[0]}


def _truncation(panel: Any, rng: np.random.Generator) -> dict[str, float]:
    sticks, found = np.arange(0, 41, 4), {}
    for index, (alpha, discount) in enumerate(((1, 0.0), (5, 0.0), (1, 0.5))):
        process, name = DirichletProcess(alpha, stats.norm(), discount), f"alpha {alpha}, discount {discount:g}"
        weights = np.array([process.sample(rng, truncation=41).weights for _ in range(_REPEATS)])
        panel.plot(sticks, weights[:, ::-1].cumsum(1)[:, ::-1].mean(0)[sticks], ".", color=colour(index))
        panel.plot(range(41), process.expected_remainder(np.arange(41)), color=colour(index), label=name)
        found[f"weight beyond 32 sticks: {name}"] = float(process.expected_remainder(32))
    panel.set(title="Truncation error", xlabel="sticks", ylabel="mean weight left", yscale="log", ylim=(1e-7, 1))
    return found


def _finite(panel: Any, rng: np.random.Generator) -> dict[str, float]:
    exact, found = ChineseRestaurant(_ALPHA).num_tables(_CUSTOMERS), {}
    panel.bar(range(len(exact)), exact, color=DATA_COLOUR, label="process")
    for index, size in enumerate((5, 20, 500)):
        counts = rng.multinomial(_CUSTOMERS, rng.dirichlet(np.full(size, _ALPHA / size), 5 * _REPEATS))
        panel.plot(law := _law(np.count_nonzero(counts, 1).tolist()), ".-", color=colour(index), label=f"K = {size}")
        found[f"total variation from the process: K = {size}"] = _distance(law, exact)
    panel.set(title="Dirichlet(alpha / K) tends to it", xlabel=f"distinct values among {_CUSTOMERS}", xlim=(0, 14))
    return found


def _sharing(panel: Any, rng: np.random.Generator) -> dict[str, float]:
    found: dict[str, float] = {}
    for index, name in enumerate(("continuous base", "HDP")):
        base = DirichletProcess(_ALPHA, stats.norm()).sample(rng) if index else stats.norm()
        groups = [Counter(DirichletProcess(5.0, base).urn(100, rng)) for _ in range(3)]
        for row, group in enumerate(groups):
            heights, sizes = np.full(len(group), row + 4 * index), 3 * np.array(list(group.values()))
            panel.scatter(list(group), heights, sizes, color=colour(index), alpha=0.7, label=None if row else name)
        holders = Counter(atom for group in groups for atom in group)
        found[f"atoms in more than one of 3 groups: {name}"] = sum(count > 1 for count in holders.values())
    panel.set(title="Only the HDP shares atoms", xlabel="atom", ylabel="groups", yticks=[], ylim=(-1, 9.5))
    return found


def experiment(folder: Path) -> None:
    """What do the Dirichlet process and its relatives say before any data?"""
    figure, rng = Figure(), np.random.default_rng(0)
    axes = panels(figure, 6, 2, 2.9)
    found = _one_law(axes[0], rng) | _finite(axes[1], rng) | _growth(axes[2], rng, 0) | _growth(axes[3], rng, 0.5)
    found |= _truncation(axes[4], rng) | _sharing(axes[5], rng)
    for panel in axes:
        panel.legend(frameon=False, fontsize="small")
    figure.savefig(folder / "processes.png", dpi=110)
    show(pd.Series(found, name="value").rename_axis("quantity").reset_index(), folder / "processes.csv")


if __name__ == "__main__":
    run_script(experiment, "processes")

"""The look that all figures share."""

from typing import Any

from matplotlib.figure import Figure

# Okabe and Ito's colours, which stay distinct with any common colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6A3D9A", "#8C6D31", "#000000")
DATA_COLOUR = "#C9CDD2"
WIDTH = 9.0


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def literal(text: str, most: int = 40) -> str:
    """A user's text, shortened, and kept from being read as mathematics."""
    return (text if len(text) <= most else text[: most - 1] + "\N{HORIZONTAL ELLIPSIS}").replace("$", r"\$")


def panels(figure: Figure, count: int, columns: int, height: float, **options: Any) -> list[Any]:
    """`count` axes in rows of `columns`, each `height` inches high."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure.set_size_inches(WIDTH, height * rows)
    figure.set_layout_engine("constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **options).flat)
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]

"""Shared plotting style, SVG rendering and axis labels."""

import re
import warnings
from collections.abc import Callable, Sequence
from io import StringIO
from itertools import takewhile

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..evaluation.study import Study

BLUE, ORANGE, GREY = "#1f6fb2", "#d9730d", "#777777"
DEFAULT_SIZE = (5.0, 3.6)  # inches
STYLE = {
    "svg.fonttype": "none",  # emit text elements instead of paths, for any script
    "svg.hashsalt": "heldout",  # makes the output deterministic
    "text.parse_math": False,  # a $ in a column name is literal
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titley": 1.0,  # skips automatic title positioning, which measures every tick label
    "legend.frameon": False,
    "font.size": 10,
}

DrawFunction = Callable[[Axes], str | None]  # returns the caption, or None if the figure does not apply


def render_svg(draw: DrawFunction, size: tuple[float, float] = DEFAULT_SIZE) -> tuple[str, str] | None:
    """Return the caption and the SVG, or None if `draw` returns None."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser's fonts render these glyphs
        # Fixed margins, because automatic layout would draw everything twice.
        canvas, buffer, left, bottom = Figure(figsize=size), StringIO(), 0.85 / size[0], 0.52 / size[1]
        caption = draw(canvas.add_axes((left, bottom, 0.97 - left, 0.95 - bottom)))
        if caption is None:
            return None
        canvas.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return caption, buffer.getvalue()


def shorten_label(name: str, max_length: int = 34) -> str:
    """Elide the middle of `name` to fit `max_length`, since long names tend to differ at their ends."""
    name = "".join(char for char in name if char.isprintable())
    return name if len(name) <= max_length else f"{name[: max_length // 2]}…{name[len(name) - (max_length - 1) // 2 :]}"


def shorten_labels(names: Sequence[str], max_length: int) -> list[str]:
    """Shorten each name to `max_length`. Where labels would collide, drop the names' common prefix instead."""
    labels = [shorten_label(name, max_length) for name in names]
    result = list(labels)
    for index, name in enumerate(names):
        colliding = [other for other, label in zip(names, labels, strict=True) if label == labels[index]]
        if len(colliding) > 1:
            common = takewhile(lambda chars: len(set(chars)) == 1, zip(*colliding, strict=False))
            prefix = re.sub(r"[^\W_]{0,6}$", "", name[: len(list(common))])  # do not split a number or word
            suffix = name[len(prefix) :]
            result[index] = shorten_label(
                f"…{suffix}" if len(suffix) < max_length else f"…{suffix[: max_length - 2]}…", max_length
            )
    return result


def describe_row_scheme(study: Study) -> str:
    blocks = study.row_result.predictions.block_description
    return f"with {blocks} held out together" if blocks else study.row_scheme


def format_error_label(study: Study, use_root: bool = True) -> str:
    schema = study.data.schema
    if schema.classes:
        return "log loss"
    return f"{'RMSE' if use_root else 'MSE'} " + (
        "in SDs" if len(schema.targets) > 1 else f"of {shorten_label(schema.targets[0].name)}"
    )

"""How much a classifier's features and error change when its images are moved."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from research.analyses import panels
from research.report import style
from research.report.pictures import subject
from research.report.results import Results
from research.store.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SHIFTS = (1, 2, 3, 4)
_DIRECTIONS = ((0, 1), (1, 0), (0, -1), (-1, 0))


def under_shifts(
    member: Trained, results: Results, shifts: Sequence[int] = SHIFTS, rows: int = 2000
) -> dict[str, float]:
    """`shift2_error`, `shift2_drift` and so on, for 0 pixels and each shift, on some test rows."""
    x, y = subject.spread(subject.held_out(results.data(member))[1], rows)
    seen = {n: member.of_prepared(shifted(x, n), ["prediction", "features"]) for n in (0, *shifts)}
    errors = {f"shift{n}_error": np.mean(found["prediction"] != y) for n, found in seen.items()}
    still = seen[0]["features"]
    return errors | {
        f"shift{n}_drift": drift(still, found["features"]) for n, found in seen.items()
    }


def shifted(images: np.ndarray, pixels: int) -> np.ndarray:
    """[n, height, width, channels], moved right, down, left and up in turn. Zeros come in."""
    height, width = images.shape[1:3]
    framed = np.pad(images, [(0, 0), (pixels, pixels), (pixels, pixels), (0, 0)])
    moved = np.empty_like(images)
    for turn, (down, right) in enumerate(_DIRECTIONS):
        top, left = pixels * (1 - down), pixels * (1 - right)
        moved[turn::4] = framed[turn::4, top : top + height, left : left + width]
    return moved


def drift(before: np.ndarray, after: np.ndarray) -> float:
    """The root-mean-square distance that rows move, over that between two rows drawn at random.

    It is 0 for invariant features and about 1 for unrelated ones, whatever their scale.
    """
    before, after = (a.reshape(len(a), -1).astype(float) for a in (before, after))
    apart = 2 * before.var(axis=0).sum()
    return np.sqrt(np.square(after - before).sum(axis=1).mean() / apart) if apart else np.nan


def against_shift(results: Results, shifts: Sequence[int] = SHIFTS) -> "Figure":
    """Error and the movement of the features against the shift, with 95% intervals."""
    figure, both = style.figure(1, 2, (style.PAGE, 3.0))
    pixels = [0, *shifts]
    kinds = [
        ("error", 100, "test error (%)"),
        ("drift", 1, "distance that the features move\n(1: as far as to another image)"),
    ]
    for axes, (kind, factor, label) in zip(both, kinds, strict=True):
        tables = [results.table(f"shift{n}_{kind}") for n in pixels]
        means, cis = (factor * np.transpose([t[part] for t in tables]) for part in ("mean", "ci"))
        for row, setting in enumerate(panels.settings(results)):
            look = style.series(row) | {"elinewidth": 0.8, "label": panels.spell(setting)}
            axes.errorbar(pixels, means[row], cis[row], **look)
        axes.set(xlabel="shift of the test images (pixels)", ylabel=label, xticks=pixels)
        axes.set_ylim(bottom=0)
    figure.suptitle("What moving an image does to the error and to the features")
    panels.legend_below(figure)
    return figure

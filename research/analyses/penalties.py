"""The two halves of a linear model's objective: its loss and its penalty."""

from typing import TYPE_CHECKING, Any

import numpy as np

from research.analyses import panels
from research.report import style
from research.report.results import Results
from research.store.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def losses_and_paths(results: Results) -> "Figure":
    """The margin losses; and, for the last of them, each weight against a lone L2 or L1 penalty."""
    figure, (curves, *paths) = style.figure(1, 3, (style.PAGE, 2.6))
    chosen = [member for _, member in panels.firsts(results)]
    learners: list[Any] = [results.learner(member) for member in chosen]
    margin = np.linspace(-2, 3, 101)
    for index, loss in enumerate({one.loss.name: one.loss for one in learners}.values()):
        look = style.series(index, marker=False)
        curves.plot(margin, loss.margin(margin, 1.0), **look, label=loss.name.replace("_", " "))
    curves.plot([-2, 0, 0, 3], [1, 1, 0, 0], color=style.GREY, linewidth=0.6, label="error")
    curves.set(xlabel="margin y·s", ylabel="loss", title="The losses")
    curves.legend()
    tried = (member for _, member in panels.firsts(results.untuned()))
    alike = [member for member in tried if member.values["loss"] == chosen[-1].values["loss"]]
    for axes, key, other in zip(paths, ("l2", "l1"), ("l1", "l2"), strict=True):
        path = [member for member in alike if member.values[key] and not member.values[other]]
        _draw_path(axes, sorted(path, key=lambda m: m.values[key]), key, {m.id for m in chosen})
    panels.legend_below(figure, 3, paths)
    return figure


def _draw_path(axes: Any, path: list[Trained], key: str, chosen: set[str]) -> None:
    """Above each strength is the number of weights that are exactly zero."""
    strengths = [member.values[key] for member in path]
    weights = np.stack([member.weights["w"].ravel() for member in path])
    axes.plot(strengths, weights, color=style.COLOURS[0], linewidth=0.6, label="a weight")
    for member in (member for member in path if member.id in chosen):
        axes.axvline(member.values[key], color="black", linestyle=":", label="best by validation")
    title = f"{key.upper()} penalty, {path[0].values['loss']} loss"
    axes.set(xscale="log", xlabel=f"strength {key}", ylabel="weight")
    axes.set_xticks(strengths[::2])
    axes.set_title(f"{title}\nweights at zero, of {weights.shape[1]}:", y=1.08)
    for strength, zeros in zip(strengths, (weights == 0).sum(axis=1), strict=True):
        axes.text(strength, 1.02, zeros, size=7, ha="center", transform=axes.get_xaxis_transform())

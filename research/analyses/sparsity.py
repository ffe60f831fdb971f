"""What the code units of a sparse autoencoder have learned from images."""

from typing import TYPE_CHECKING

import numpy as np

from research import losses
from research.analyses import panels
from research.models.autoencoder import most_exciting
from research.report import style
from research.report.results import Results
from research.store.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def orientation(member: Trained, results: Results) -> dict[str, float]:
    """`orientation`: the mean `selectivity` of the inputs that most excite its units."""
    return {"orientation": selectivity(_pictures(member)).mean()}


def selectivity(images: np.ndarray) -> np.ndarray:
    """For [n, height, width], how much of each one's contrast runs in a single direction.

    It is |Σ P e^(2iθ)| / Σ P, over the power P at each frequency, whose direction is θ: 1 for
    endless stripes, about 0.8 for an edge across a small patch, and near 0 for noise or a spot.
    """
    # Padded, so that opposite sides are not joined by a false edge.
    size = 4 * max(images.shape[1:])
    centred = images - images.mean(axis=(1, 2), keepdims=True)
    power = np.abs(np.fft.fft2(centred, (size, size))) ** 2
    frequency = np.fft.fftfreq(size) + 1j * np.fft.fftfreq(size)[:, None]
    power *= np.abs(frequency) < 0.5  # the corners would favour diagonals
    pull = np.abs((power * np.exp(2j * np.angle(frequency))).sum(axis=(1, 2)))
    return pull / np.maximum(power.sum(axis=(1, 2)), np.finfo(float).tiny)


def most_exciting_inputs(results: Results) -> "Figure":
    """For each setting, the input of unit norm that most excites each hidden unit."""
    figure, shown = panels.grid(results, shared=False)
    for axes, member in shown:
        pictures = _pictures(member)
        style.tiles(pictures, round(len(pictures) ** 0.5), axes=axes, scale="signed")
    figure.suptitle("The input that most excites each hidden unit")
    return figure


def sparsity_penalty(results: Results) -> "Figure":
    """KL(ρ ‖ ρ̂), over the mean activation ρ̂ that each code unit has on the training rows."""
    shown = list(panels.firsts(results))
    size = 5, 2.3 + 0.25 * len(shown)
    figure, (curve, units) = style.figure(2, 1, size, sharex=True, height_ratios=(6, len(shown)))
    for index, rho in enumerate(sorted({member.values["rho"] for _, member in shown})):
        means = np.geomspace(rho / 10, 0.99, 400, dtype=np.float32)
        penalty = [losses.kl_sparsity(mean.reshape(1, 1), rho) for mean in means]
        curve.plot(means, penalty, **style.series(index, marker=False), label=f"ρ = {rho:g}")
        for axes in (curve, units):
            axes.axvline(rho, color=style.GREY, linewidth=0.6)
    for row, (_, member) in enumerate(shown):
        means = results.output(member, "features", "train").mean(axis=0)
        units.plot(means, np.full(len(means), row), "|", color="black", alpha=0.4, markersize=7)
    curve.set(
        xscale="log", ylabel="KL(ρ ‖ ρ̂)", title="The sparsity penalty, and where units settle"
    )
    curve.set(yscale="log", ylim=(1e-4, 10))
    curve.legend(loc="upper left")
    units.set_yticks(range(len(shown)), [panels.spell(setting) or "units" for setting, _ in shown])
    units.set(xlabel="a unit's mean activation ρ̂", ylim=(len(shown) - 0.4, -0.6))
    return figure


def _pictures(member: Trained) -> np.ndarray:
    rows = most_exciting(member.weights["variables"]["params"])
    return rows.reshape(-1, *member.row_shape).mean(axis=-1)

"""What a regressor has learned."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from research.analyses import panels
from research.report import style
from research.report.results import Results
from research.store.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def accuracy_within(tolerance: float) -> Callable[[Trained, Results], dict[str, float]]:
    """A measure, `test_accuracy`: the share of rows whose every target is missed by less."""

    def accuracy(member: Trained, results: Results) -> dict[str, float]:
        misses = np.abs(results.output(member) - results.data(member).rows["test"].y)
        return {"test_accuracy": np.mean(misses.max(axis=1) < tolerance)}

    return accuracy


def fitted_curves(results: Results) -> "Figure":
    """Each setting's fit to rows of one feature, with its 95% predictive band if it has one."""
    figure, shown = panels.grid(results)
    for axes, member in shown:
        train, test = (results.data(member).rows[name] for name in ("train", "test"))
        x = np.linspace(test.x.min(), test.x.max(), 300)
        found = {name: values.ravel() for name, values in member.outputs(x[:, None]).items()}
        axes.plot(test.x, test.y, ".", color="0.75", markersize=1.5, label="test rows")
        if "lower" in found:
            band = found["lower"], found["upper"]
            axes.fill_between(x, *band, alpha=0.2, linewidth=0, label="95% predictive band")
        axes.plot(x, found["prediction"], color=style.COLOURS[0], label="fit")
        axes.plot(train.x, train.y, "o", color="black", markersize=2.5, label="training rows")
        room = 0.4 * np.ptp(test.y)
        axes.set(xlabel="x", ylabel="y", ylim=(test.y.min() - room, test.y.max() + room))
        axes.label_outer()
        errors = "train {train_rmse:.2f}, test {test_rmse:.2f}".format(**member.metrics)
        axes.set_title(f"{axes.get_title()}\n{errors}", size=7)
    figure.suptitle("The first seed's fits, with their root mean square errors")
    panels.legend_below(figure)
    return figure

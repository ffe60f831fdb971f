"""A setting's seeds as one classifier, which decides as `ablax predict --committee` does."""

from typing import TYPE_CHECKING, Any

import numpy as np

from research.errors import InputError
from research.predicting import answers
from research.predicting.inputs import Input
from research.report import selection, style
from research.report.results import Results
from research.store.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SHOWN, _COLUMNS = 40, 8


def committee_error(member: Trained, results: Results) -> dict[str, float]:
    """The test error of the mean probabilities over a setting's seeds, or else of their vote.

    Only the first member has it: a committee is one classifier, with no interval over seeds.
    """
    members = _committee(member, results)
    if member.id != members[0].id:
        return {}
    predicted, true = _decide(members, results)
    return {"committee_error": float(np.mean(predicted != true))}


def committee_mistakes(results: Results) -> "Figure":
    """The test images that the committee of the first setting gets wrong."""
    members = _committee(results.members()[0], results)
    predicted, true = _decide(members, results)
    wrong = np.flatnonzero(predicted != true)
    shown = wrong[:_SHOWN]
    height = 0.6 + 0.75 * -(-len(shown) // _COLUMNS)
    figure, axes = style.figure(size=(0.6 * _COLUMNS, height))
    axes.set_axis_off()
    if len(shown):
        x = results.data(members[0]).rows["test"].x
        images = np.concatenate([members[0].first.scaled(x[row : row + 1]) for row in shown])
        captions = [f"{true[row]} → {predicted[row]}" for row in shown]
        style.tiles(images, _COLUMNS, axes=axes, captions=captions)
    setting = selection.spell(results.comparison.labels.iloc[0].dropna().to_dict())
    figure.suptitle(
        f"A committee of {len(members)} gets {len(wrong):,} of {len(true):,} test images wrong "
        f"({len(wrong) / len(true):.2%})\n"
        + (f"{setting}; " if setting else "")
        + (f"the first {_SHOWN}; " if len(wrong) > _SHOWN else "")
        + "label → prediction",
        size=9,
    )
    return figure


class _Prepared(Input):
    """Rows of the study's own data, which need no reading."""

    def prepared(self, member: Trained) -> Any:
        return self._source


def _committee(member: Trained, results: Results) -> list[Trained]:
    """A setting's members in one fold. Those of other folds trained on its test rows."""
    return [other for other in results.siblings(member) if other.fold == member.fold]


def _decide(members: list[Trained], results: Results) -> tuple[np.ndarray, np.ndarray]:
    """The committee's label for each test row, and the true one."""
    data = results.data(members[0])
    if not data.classes or "test" not in data.rows:
        raise InputError("a committee is judged on test rows with classes, and this data has none")
    test = data.rows["test"]
    found = answers.table(members, _Prepared(test.x, print))
    return found["prediction"].to_numpy(), members[0].decode(test.y)

"""What several analyses draw with: a panel for each setting, titles and legends."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from research.claims import Where
from research.report import figures, selection, style
from research.report.figures.view import NothingToDraw
from research.report.results import Results
from research.store.trained import Trained

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def settings(results: Results, where: Where | None = None) -> list[dict[str, Any]]:
    """The axes' values in each row of the table. Each serves as a `where` for that row."""
    labels = results.comparison.labels.iloc[results.comparison.select(where or {})]
    # NaN is a key that the row does not have.
    return [{k: labels[k][row] for k in labels if labels[k].notna()[row]} for row in labels.index]


def firsts(
    results: Results, where: Where | None = None
) -> Iterator[tuple[dict[str, Any], Trained]]:
    """Each setting with its first usable member, so that none is picked for its looks."""
    for setting in settings(results, where):
        yield from ((setting, member) for member in results.members(setting)[:1])


def grid(
    results: Results, aspect: float = 1.0, shared: bool = True
) -> tuple["Figure", list[tuple[Any, Trained]]]:
    """A titled panel for each of `firsts`, with the last axis running across the page."""
    shown, labels = list(firsts(results)), results.comparison.labels
    columns = min(labels.iloc[:, -1].nunique(dropna=False) if labels.shape[1] else 1, 6)
    rows, width = -(-len(shown) // columns), min(style.PAGE / columns, style.COLUMN)
    size = max(width * columns, 5), rows * (width * aspect + 0.3) + 0.7
    figure, panels = style.figure(rows, columns, size, sharex=shared, sharey=shared, squeeze=False)
    for axes, (setting, _) in zip(panels.flat, shown, strict=False):
        axes.set_title(spell(setting))
    for axes in panels.flat[len(shown) :]:
        axes.set_visible(False)
    return figure, [(axes, member) for axes, (_, member) in zip(panels.flat, shown, strict=False)]


def spell(setting: Where) -> str:
    """A setting in few words, as in "svm, C=10"."""
    words = (selection.spell({key.split(".")[-1]: value}) for key, value in setting.items())
    return ", ".join(word.removeprefix("learner=") for word in words)


def lines(results: Results, along: str) -> list[dict[str, Any]]:
    """The distinct settings, once that axis is left out."""
    others = [{k: v for k, v in setting.items() if k != along} for setting in settings(results)]
    return list({repr(other): other for other in others}.values())


def titled(
    title: str, key: str, xlabel: str, metric: Any = None, **options: Any
) -> Callable[[Results], "Figure"]:
    """`figures.against` that key, with words of the study's own. `options` go to `Axes.set`."""

    def against(results: Results) -> "Figure":
        if key not in results.comparison.labels:
            raise NothingToDraw(f"{key} is not an axis of the table")
        figure, axes = style.figure(size=(4.4, 3.1))
        figures.against(results, key, metric, axes=axes)
        axes.set(xlabel=xlabel, **options)
        figure.suptitle(title)
        return figure

    against.__doc__ = f"{title}."
    return against


def legend_below(figure: "Figure", columns: int = 5, of: Any = None) -> None:
    """One entry for each label in those panels, or in any."""
    entries: dict[str, Any] = {}
    for axes in of or figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)

"""Error rates from the literature, as claims on named learners and as a figure."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from research.claims import Within
from research.report import style
from research.report.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def ceilings(errors: Mapping[str, str], metric: str = "test_error") -> list[Within]:
    """That each learner's error is at most its figure, such as "1.4%", at the precision printed."""
    return [Within(metric, at_most=at, where={"learner": name}) for name, at in errors.items()]


def beside(errors: Mapping[str, str], metric: str = "test_error") -> Callable[[Results], "Figure"]:
    """A figure of those learners' errors, each beside its published percentage."""

    def measured_and_published(results: Results) -> "Figure":
        """Each method's error, with its 95% interval over seeds, beside the published one."""
        table = results.table(metric)
        table = table[table["learner"].isin(errors)]
        places, printed = range(len(table)), [errors[name] for name in table["learner"]]
        published = [float(text.removesuffix("%")) for text in printed]
        means, reaches = 100 * table["mean"].to_numpy(), 100 * table["ci"].fillna(0).to_numpy()
        figure, axes = style.figure(size=(4.6, 1.1 + 0.42 * len(table)))
        theirs = axes.barh([p - 0.19 for p in places], published, 0.36, color="#BBBBBB")
        ours = axes.barh([p + 0.19 for p in places], means, 0.36, color=style.COLOURS[0])
        axes.bar_label(theirs, printed, padding=3, size=7)
        for place, mean, reach in zip(places, means, reaches, strict=True):
            if math.isfinite(mean):
                text = f"{mean:.2f} ± {reach:.2f}%" if reach else f"{mean:.2f}%"
                at = (mean + reach, place + 0.19)
                axes.plot([mean - reach, at[0]], [at[1]] * 2, color="black", linewidth=0.8)
                axes.annotate(text, at, (3, 0), textcoords="offset points", va="center", size=7)
        axes.set_yticks(places, table["learner"])
        axes.invert_yaxis()
        axes.set_xlim(0, 1.22 * axes.get_xlim()[1])
        split = {"val_error": "validation error"}.get(metric, metric.replace("_", " "))
        axes.set_xlabel(f"{split} (%)")
        names = ["published", "measured, ± 95% interval over seeds"]
        figure.legend([theirs, ours], names, loc="outside lower center", ncols=2, fontsize=7)
        figure.suptitle("Measured against published error: shorter is better", size=9)
        return figure

    return measured_and_published

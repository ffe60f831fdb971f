"""`effects.csv`: the effect of each value of each varied key, the largest key first."""

from typing import Any

import pandas as pd

from research.report.comparison import Comparison
from research.report.tables import to_csv
from research.store import files

COLUMNS = ["key", "value", "reference", "difference", "ci", "p", "verdict"]


def frame(comparison: Comparison) -> pd.DataFrame:
    """The rows of the file, unrounded. Keys that only change together share a row."""
    rows = []
    for effects in comparison.comparisons().effects:
        for effect in sorted(effects, key=lambda effect: effect.level):
            factor, judged = comparison.design.factors[effect.factor], effect.judged
            levels = (_joined(factor.levels[level]) for level in (effect.level, effect.reference))
            numbers = map(float, (judged.difference, judged.ci, judged.p))
            rows.append([_joined(factor.keys), *levels, *numbers, str(judged.verdict)])
    table = pd.DataFrame(rows, columns=COLUMNS, dtype=object)
    return table.astype(dict.fromkeys(["difference", "ci", "p"], float))


def write(comparison: Comparison) -> None:
    files.write_bytes(comparison.tables.workdir.root / "effects.csv", to_csv(frame(comparison)))


def _joined(parts: tuple[Any, ...]) -> Any:
    return parts[0] if len(parts) == 1 else ",".join(map(str, parts))

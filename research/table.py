"""`Table` and `Math`: how a user lays out the table for a paper."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

from research.errors import InputError


@dataclasses.dataclass(frozen=True)
class Math:
    r"""A name with mathematics in it: `Math(r"\lambda")`, or `Math(r"weight decay $\lambda$")`.

    What lies between dollar signs is LaTeX, and the rest is text. Without any, all of it is LaTeX.
    """

    source: str

    def __post_init__(self) -> None:
        pieces = self.pieces
        if len(pieces) % 2 == 0 or not all(formula.strip() for formula in pieces[1::2]):
            raise InputError(
                f"the name '{self.source}' needs a formula between each pair of $; "
                r"write \$ for a dollar sign"
            )
        for formula in pieces[1::2]:
            unescaped = re.sub(r"\\.", "", formula)
            while "{" in unescaped and (inner := re.sub(r"\{[^{}]*\}", "", unescaped)) != unescaped:
                unescaped = inner
            if re.search(r"[{}\\]", unescaped) or re.search(r"(?<!\\)[%#]|[\n\r]", formula):
                raise InputError(
                    f"the formula '{formula}' would break the table; close its braces, keep it "
                    r"on one line, and write \% and \# for % and #"
                )

    @property
    def pieces(self) -> list[str]:
        """Text and formulas in turn, starting with text."""
        pieces = re.split(r"(?<!\\)\$", self.source)
        if len(pieces) == 1:
            return ["", self.source, ""]
        return [piece if at % 2 else piece.replace(r"\$", "$") for at, piece in enumerate(pieces)]


@dataclasses.dataclass(frozen=True)
class Table:
    """The layout of `table.tex`. docs/report.md has examples.

    Attributes:
        columns: what follows the rows' names: metrics, where `accuracy` can stand for `error`, and
            any of `n`, `chosen`, `wilson`, `difference`, `p` and `verdict`.
        names: what to call a column, a key, a value (`"model.norm=batch"`) or a combination of
            values (`"depth=2 width=64"`). A name is plain text unless it is a `Math`.
    """

    columns: Sequence[str] | str = ()
    names: Mapping[str, str | Math] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.names, Mapping):
            raise InputError('a table\'s names are a dict, such as {"model.norm": "Normalisation"}')
        for subject, name in self.names.items():
            if not isinstance(subject, str) or not isinstance(name, str | Math):
                raise InputError(
                    f"a table's names map text to text or Math, not {subject!r} to {name!r}; "
                    'name a value as in {"model.norm=batch": "BatchNorm"}'
                )

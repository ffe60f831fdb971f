"""The figure class behind `style.figure`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from matplotlib import ticker
from matplotlib.figure import Figure
from matplotlib.text import Text


class PlainFigure(Figure):
    """Reads none of its text as a formula, wherever and whenever that text was added.

    Attributes:
        note: what its caption must add, such as which rows it leaves out.
        styled: gives the context in which it is drawn, whoever asks for that.
    """

    styled: Callable[[], AbstractContextManager[None]] = nullcontext
    note = ""
    _is_settled = False

    def draw(self, renderer: Any) -> None:
        with self.styled():
            if not self._is_settled:
                self._make_plain()
            super().draw(renderer)

    def settle(self) -> None:
        """For one that is finished. Otherwise each save lays it out twice, and draws it twice."""
        self._make_plain()
        if engine := self.get_layout_engine():
            engine.execute(self)
            self.set_layout_engine(None)
        self._is_settled = True

    def _make_plain(self) -> None:
        for axis in (axis for axes in self.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):
                _label_plainly(axis)
            if isinstance(axis.get_minor_formatter(), ticker.LogFormatterMathtext):
                axis.set_minor_locator(ticker.NullLocator())
        for text in self.findobj(Text):
            text.set_parse_math(False)


def _label_plainly(axis: Any) -> None:
    """A logarithmic axis labels its ticks with formulas by default."""
    low, high = sorted(axis.get_view_interval())
    if low > 0 and high / low < 400 and isinstance(axis.get_major_locator(), ticker.LogLocator):
        is_narrow = high / low < 4
        axis.set_major_locator(
            ticker.MaxNLocator(5) if is_narrow else ticker.LogLocator(subs=(1, 2, 5))
        )
    axis.set_major_formatter(lambda value, _: f"{value:g}".replace("e-0", "e-"))

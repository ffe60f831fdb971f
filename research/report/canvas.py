"""The figure class behind `style.figure`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from matplotlib import ticker
from matplotlib.figure import Figure
from matplotlib.text import Text


class PlainFigure(Figure):
    """A figure that reads no text as a formula, wherever and whenever the text was added.

    Attributes:
        note: text to add to the caption, such as which rows are left out.
        styled: makes the context that applies Ablax's style while the figure is drawn.
    """

    styled: Callable[[], AbstractContextManager[None]] = nullcontext
    note = ""
    _is_frozen = False

    def draw(self, renderer: Any) -> None:
        with self.styled():
            if not self._is_frozen:
                self._make_plain()
            super().draw(renderer)

    def freeze_layout(self) -> None:
        """Lays out a finished figure once, so that saving it does not do so for each format."""
        self._make_plain()
        if engine := self.get_layout_engine():
            engine.execute(self)
            self.set_layout_engine(None)
        self._is_frozen = True

    def _make_plain(self) -> None:
        for axis in (axis for axes in self.axes for axis in (axes.xaxis, axes.yaxis)):
            if isinstance(axis.get_major_formatter(), ticker.LogFormatterMathtext):
                _label_plainly(axis)
            if isinstance(axis.get_minor_formatter(), ticker.LogFormatterMathtext):
                axis.set_minor_locator(ticker.NullLocator())
        for text in self.findobj(Text):
            text.set_parse_math(False)


def _label_plainly(axis: Any) -> None:
    """Labels a logarithmic axis with plain numbers, where Matplotlib would use formulas."""
    low, high = sorted(axis.get_view_interval())
    if low > 0 and high / low < 400 and isinstance(axis.get_major_locator(), ticker.LogLocator):
        is_narrow = high / low < 4
        axis.set_major_locator(
            ticker.MaxNLocator(5) if is_narrow else ticker.LogLocator(subs=(1, 2, 5))
        )
    axis.set_major_formatter(lambda value, _: f"{value:g}".replace("e-0", "e-"))

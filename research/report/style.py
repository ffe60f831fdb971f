"""How figures look: sized for print, legible without colour, and with labels that stay text.

    figure, axes = style.figure()
    axes.plot(x, y, **style.series(0), label="relu")

Matplotlib is imported on first use, since every run imports its experiment's file.
"""

import contextlib
import functools
import io
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from research.report.canvas import PlainFigure

# Okabe and Ito's colours, without the yellow, which is faint on paper.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#6B6B6B"
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)), (0, (8, 2)))
SEQUENTIAL, DIVERGING = "viridis", "RdBu_r"
COLUMN, PAGE = 3.4, 6.9  # inches: one column of a paper, and both
DPI, FORMATS = 200, ("png", "pdf")
# What drawing imports, for a caller that has time to spare before it draws.
LIBRARIES = ("matplotlib.figure", "matplotlib.backends.backend_pdf", "research.report.page")

_FALLBACK_FONTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Arial Unicode MS", "Microsoft YaHei")
_SETTINGS: dict[Any, Any] = {
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), 8),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize"), 7),
    **dict.fromkeys(("legend.fontsize", "legend.title_fontsize"), 7),
    **dict.fromkeys(("axes.linewidth", "xtick.major.width", "ytick.major.width"), 0.6),
    **dict.fromkeys(("xtick.major.size", "ytick.major.size"), 2.5),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    **dict.fromkeys(("figure.facecolor", "axes.facecolor", "savefig.facecolor"), "white"),
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor"), "black"),
    **dict.fromkeys(("xtick.color", "ytick.color"), "black"),
    "figure.titlesize": 9,
    "figure.labelsize": 8,
    "axes.titley": 1.0,  # placing a title by itself measures every tick label
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.5,
    "legend.handlelength": 2.6,
    "image.cmap": SEQUENTIAL,
    "text.usetex": False,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "savefig.bbox": "standard",
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
}


def series(index: int, marker: bool = True) -> dict[str, Any]:
    """Arguments of `plot` for the index-th line. It differs from the others without colour too."""
    look = {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}
    return look | {"marker": MARKERS[index % len(MARKERS)]} if marker else look


@contextlib.contextmanager
def drawing() -> Iterator[None]:
    """A context, or a decorator, that applies this style and then restores Matplotlib's own."""
    import matplotlib
    from matplotlib.rcsetup import cycler

    own: dict[Any, Any] = {"axes.prop_cycle": cycler(color=COLOURS), "font.family": _fonts()}
    with matplotlib.rc_context(_SETTINGS | own), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@drawing()
def figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] | None = None, **options: Any
) -> tuple["PlainFigure", Any]:
    """Makes a figure and its axes as `pyplot.subplots` does, and takes the same `options`.

    `size` is in inches. No text in it is read as a formula, so write λ and not $\\lambda$.
    """
    from research.report.canvas import PlainFigure

    width = COLUMN if columns == 1 else PAGE
    size = size or (width, rows * min(0.72 * COLUMN, 0.95 * width / columns))
    made = PlainFigure(figsize=size, dpi=DPI, layout=options.pop("layout", "constrained"))
    made.styled = drawing
    return made, made.subplots(rows, columns, **options)


@drawing()
def tiles(
    images: Any,
    columns: int | None = None,
    *,
    axes: Any = None,
    scale: str | tuple[float, float] = "all",
    captions: Sequence[str] = (),
    row_labels: Sequence[str] = (),
) -> "PlainFigure":
    """Images [n, height, width] or [n, height, width, channels] in a grid, row by row.

    Args:
        axes: where to draw. The default is a new figure of a size that suits.
        scale: the values of black and white; or "all" for the range of all the images, "each" for
            each one's own, and "signed" for each one's own with zero as mid grey, as suits filters.
        captions, row_labels: text under each image, and to the left of each row.
    """
    pixels = _shades(np.asarray(images, float), scale)
    count, height, width = pixels.shape[:3]
    near = range(math.ceil(count**0.5), 2 * math.ceil(count**0.5))
    columns = min(columns or min(near, key=lambda n: -count % n), count)
    rows, gap = -(-count // columns), max(1, round(0.06 * max(height, width)))
    lines = max((caption.count("\n") + 1 for caption in captions), default=0)
    pitch = min(PAGE / columns, 0.75 if lines else 0.5 if width < 64 else 1.1) / (width + gap)
    down, across = height + gap + math.ceil(0.125 * lines / pitch), width + gap
    sheet = np.ones((rows * down, columns * across, 3))
    corners = [(index // columns * down, index % columns * across) for index in range(count)]
    for (top, left), image in zip(corners, pixels, strict=True):
        sheet[top : top + height, left : left + width] = image
    if axes is None:
        margin = 0.07 * max(map(len, row_labels)) + 0.1 if len(row_labels) else 0
        size = sheet.shape[1] * pitch + margin, sheet.shape[0] * pitch
        box = {"left": margin / size[0], "right": 1, "bottom": 0, "top": 1}
        axes = figure(size=size, layout="none", gridspec_kw=box)[1]
    axes.imshow(sheet, interpolation="none", extent=(0, sheet.shape[1], sheet.shape[0], 0))
    axes.set_axis_off()
    for (top, left), caption in zip(corners, captions, strict=False):
        axes.text(left + width / 2, top + height + 0.02 / pitch, caption, size=6, **_BELOW)
    for row, label in enumerate(row_labels):
        axes.annotate(label, (0, row * down + height / 2), (-4, 0), size=7, **_BESIDE)
    return axes.get_figure(root=True)


@drawing()
def render(made: "Figure") -> dict[str, bytes]:
    """The figure as a file of each format. The same figure gives the same bytes."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from PIL import Image

    from research.report.canvas import PlainFigure

    canvas = FigureCanvasAgg(made)
    if isinstance(made, PlainFigure):
        made.freeze_layout()
    png, pdf = io.BytesIO(), io.BytesIO()
    # Matplotlib's own PNG has an alpha channel, which is slower to compress and is all opaque.
    made.savefig(io.BytesIO(), format="rgba", dpi=DPI, transparent=False)
    pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    pixels.save(png, "png", dpi=(DPI, DPI), compress_level=3)
    made.savefig(pdf, format="pdf", dpi=300, metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}


_BELOW: dict[str, Any] = {"ha": "center", "va": "top"}
_BESIDE: dict[str, Any] = {"ha": "right", "va": "center", "textcoords": "offset points"}


def _shades(images: np.ndarray, scale: str | tuple[float, float]) -> np.ndarray:
    """Scales images to lie from 0 to 1, with the shape [n, height, width, 1 or 3]."""
    images = np.nan_to_num(images[..., None] if images.ndim == 3 else images)
    if images.shape[-1] not in (1, 3):
        images = images.mean(axis=-1, keepdims=True)
    if scale == "signed":
        high = np.abs(images).max(axis=(1, 2, 3), keepdims=True) + 1e-30
        low = -high
    elif isinstance(scale, str):
        over = {"all": None, "each": (1, 2, 3)}[scale]
        low, high = images.min(axis=over, keepdims=True), images.max(axis=over, keepdims=True)
    else:
        low, high = np.asarray(scale, float)
    return ((images - low) / np.where(high > low, high - low, 1)).clip(0, 1)


@functools.cache
def _fonts() -> list[str]:
    """The fonts to use: Matplotlib's own, then installed ones with Chinese, Japanese and Korean."""
    from matplotlib import font_manager

    installed = font_manager.get_font_names()
    return ["DejaVu Sans", *(name for name in _FALLBACK_FONTS if name in installed)]

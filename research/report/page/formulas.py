"""Names that may hold mathematics, as HTML. A formula becomes an SVG, so it needs no fonts."""

import functools

from markupsafe import Markup

from research.report.paper.names import Formula, Text

_SIZE = 100  # SVG units to the em


def to_html(text: Text) -> Markup:
    return Markup().join(_draw(piece) if isinstance(piece, Formula) else piece for piece in text)


@functools.cache
def _draw(formula: str) -> Markup:
    """Draws a formula with Matplotlib, or shows its source if it has a macro of the user's."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.path import Path
    from matplotlib.textpath import TextPath

    font = FontProperties(size=_SIZE, math_fontfamily="cm")
    try:
        outline = TextPath((0, 0), f"${formula}$", prop=font, usetex=False)
    except ValueError:
        return Markup("<code>{}</code>").format(formula)
    if not len(outline.vertices):
        return Markup(" ")
    letters = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE3: "Q", Path.CURVE4: "C"}
    strokes = []
    for points, code in outline.iter_segments(simplify=False):
        places = " ".join(f"{x:.1f} {-y:.1f}" for x, y in points.reshape(-1, 2))
        strokes.append(letters[code] + places if code in letters else "Z")
    box = outline.get_extents().padded(3)
    em = 1.15 / _SIZE  # Computer Modern looks small beside the page's type
    return Markup(
        '<svg class="formula" role="img" aria-label="{}" viewBox="{:.1f} {:.1f} {:.1f} {:.1f}" '
        'style="width: {:.3f}em; vertical-align: {:.3f}em"><path d="{}"/></svg>'
    ).format(
        formula,
        box.x0,
        -box.y1,
        box.width,
        box.height,
        box.width * em,
        box.y0 * em,
        "".join(strokes),
    )

"""Pictures of what one member learned, chosen by its weights and outputs and not by its method.

Each picture takes the `Results` and a member, by default the best, and raises `NothingToDraw` if
that member lacks what it shows. None predicts more than a few thousand rows.
"""

from research.report.pictures.fits import boundary, fitted_curve, predictions
from research.report.pictures.images import filters, reconstructions, samples
from research.report.pictures.mistakes import confusion, worst_errors
from research.report.pictures.subject import best

ALL = (
    samples,
    reconstructions,
    filters,
    boundary,
    fitted_curve,
    predictions,
    confusion,
    worst_errors,
)
__all__ = [
    "best",
    "boundary",
    "confusion",
    "filters",
    "fitted_curve",
    "predictions",
    "reconstructions",
    "samples",
    "worst_errors",
]

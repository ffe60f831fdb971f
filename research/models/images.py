"""What the ImageNet families share: fitting a network to the size of its images."""

from typing import Annotated, Literal

from jax import Array

from research.config.keys import Key
from research.errors import InputError

LARGE = 96
SMALL_WIDTH = 0.25

Variant = Annotated[
    Literal["imagenet", "small"] | None,
    Key(f"small has no strided stem; none: imagenet from {LARGE} pixels up"),
]
Width = Annotated[
    float | None,
    Key(f"multiplies each layer's width; none: 1, or {SMALL_WIDTH} if small", above=0),
]


def is_large(family: str, x: Array, variant: str | None) -> bool:
    """Whether these images get the network as it was published for ImageNet."""
    if x.ndim != 4:
        raise InputError(
            f"{family} needs images [height, width, channels], but each input has shape "
            f"{list(x.shape[1:])}; use model=mlp, or model=cnn for signals"
        )
    return variant == "imagenet" if variant else min(x.shape[1:3]) >= LARGE


def require_side(network: str, x: Array, side: int) -> None:
    if min(x.shape[1:3]) < side:
        raise InputError(
            f"{network} needs images of at least {side} × {side}, and these are "
            f"{x.shape[1]} × {x.shape[2]}; set data.image_size={side} or more"
        )


def scaled(units: int, width: float | None, large: bool) -> int:
    """A published number of maps or units, under a `Width`. It is even, to split in two groups."""
    return 2 * max(1, round(units * (width or (1 if large else SMALL_WIDTH)) / 2))

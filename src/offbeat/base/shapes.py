"""jaxtyping's array annotations, for the modules that must run without it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int, Real, Shaped
else:
    Bool = Float = Int = Real = Shaped = tuple  # any generic type will do, since nothing reads them

__all__ = ["Bool", "Float", "Int", "Real", "Shaped"]

"""SciPy for tensors: its names and keywords, and a gradient wherever one is known.

Most of SciPy converts its arguments to NumPy arrays, which a tape must refuse. These modules do not.

>>> from unified_api.scipy import stats
>>> ua.grad(lambda mean: stats.norm.logpdf(3.0, mean, 2.0))(1.0).item()
0.5
"""

from typing import TYPE_CHECKING, Any

from unified_api.scientific.mirrors import fill as _fill

__all__ = [  # noqa: F822
    "fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal", "sparse", "spatial", "special",
    "stats",
]  # fmt: skip

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


_fill(globals(), (*__all__, "sparse.linalg", "spatial.distance", "spatial.transform"))

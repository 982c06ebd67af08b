"""NumPy for tensors: its names, keywords and dtypes, and a gradient wherever one is known.

NumPy's own functions record on a tape too. Import this in its place for the few calls that NumPy offers no
way to catch, such as `np.array([a, b])` or writing into `np.zeros(3)`. Its functions always give tensors.

>>> import unified_api.numpy as unp
>>> ua.grad(lambda x: unp.linalg.norm(unp.array([x, x + 2])))(0.0).item()
1.0
"""

from typing import TYPE_CHECKING, Any

import numpy as _numpy

from unified_api.scientific.mirrors import fill as _fill

# The names are those of the NumPy that is installed.
__all__ = [name for name in _numpy.__all__ if not name.startswith("__")]

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...


_SERIES = ("chebyshev", "hermite", "hermite_e", "laguerre", "legendre", "polynomial")
_fill(globals(), ("fft", "linalg", *[f"polynomial.{_name}" for _name in _SERIES]))

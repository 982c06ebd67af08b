"""The other functions of this op are compared with SciPy and with differences in tests/scientific."""

import jax.numpy as jnp
from jax.scipy import special

from tests.op_table.record import op, positive, record

record("SciPySpecial", op("SciPySpecial", function="betaln"), special.betaln, [positive(2, 1), positive(3)])
record(
    "SciPySpecial gamma",
    op("SciPySpecial", function="gamma"),
    lambda x: jnp.exp(special.gammaln(x)),
    [positive()],
    [positive(0)],
    order=1,
)

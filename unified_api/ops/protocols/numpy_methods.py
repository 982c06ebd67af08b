"""What the methods of `Tensor` do with the arguments that NumPy's have and the array functions lack.

`np.sum(x)` and its kin call the methods, with `out=None` and the like.
"""

from __future__ import annotations

from unified_api.core.errors import bad_type, bad_value


def refuse_out(out: object) -> None:
    if out is not None:
        raise bad_type("tensors are not written in place, so out= is not supported; use the result instead.")


def is_column_major(order: str) -> bool:
    if order not in ("C", "F"):
        raise bad_value(f"a tensor has no layout in memory, so order must be 'C' or 'F'; got {order!r}.")
    return order == "F"


def one_correction(ddof: float, correction: float | None) -> float:
    if ddof and correction is not None:
        raise bad_value("ddof and correction are two names for one thing; pass only one.")
    return correction or ddof

"""What the methods of `Tensor` do with the arguments that NumPy's have and the array functions lack.

`np.sum(x)` and its kin call the methods, with `out=None` and the like.
"""

from __future__ import annotations

from unified_api.core.errors import bad_type, bad_value


def refuse_out(out: object) -> None:
    if out is not None:
        raise bad_type("tensors are not written in place, so out= is not supported; use the result instead.")


def require_row_major(order: str) -> None:
    if order != "C":
        raise bad_value(f"only order 'C' is supported; got {order!r}. Transpose the tensor instead.")


def one_correction(ddof: float, correction: float | None) -> float:
    if ddof and correction is not None:
        raise bad_value("ddof and correction are two names for one thing; pass only one.")
    return correction or ddof

"""Picking the wanted items out of a list, and putting results back in their places."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


def chosen(items: Sequence[T], wanted: Sequence[int]) -> list[T]:
    return [item for item, want in zip(items, wanted, strict=True) if want]


def spread(items: Sequence[T], wanted: Sequence[int]) -> list[T | None]:
    """The inverse of `chosen`, with None for the rest."""
    remaining = iter(items)
    return [next(remaining) if want else None for want in wanted]

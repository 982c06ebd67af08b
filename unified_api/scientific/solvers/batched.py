"""Derivatives of smooth integrals and small ODEs, from a function that is evaluated at all its points at once.

SciPy would call it once for each point, and a call costs far more than its arithmetic. But a derivative is linear, and
follows a path that is known already, so its points can be chosen in advance. Each interval is done whole and in halves,
and is split until the two agree. Where that does not settle, these give None, and SciPy's own solver takes over.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from unified_api.core.handle import NDArray

_MOST_ROUNDS, _MOST_NUMBERS = 12, 1 << 23
# The start and the length of an interval's whole and of its halves.
_STARTS, _LENGTHS = np.array([[0], [0], [0.5]]), np.array([[1], [0.5], [0.5]])


def _radau(stages: int) -> tuple[NDArray, NDArray]:
    """The nodes and the matrix of Radau IIA, whose order is `2 * stages - 1`, and which suits stiff problems too."""
    nodes = (legendre.legroots([0] * (stages - 1) + [-1, 1]).real + 1) / 2
    nodes[-1], powers = 1, np.arange(1, stages + 1)
    return nodes, nodes[:, None] ** powers / powers @ np.linalg.inv(nodes[:, None] ** (powers - 1))


_GAUSS_NODES, _GAUSS_WEIGHTS = legendre.leggauss(10)
_RADAU_NODES, _RADAU_MATRIX = _radau(4)


def integral(values: Callable[[NDArray], NDArray], mesh: NDArray, size: int, rtol: float) -> NDArray | None:
    """Of a function with `size` elements. Either end of the increasing mesh may be infinite, but no interval both."""
    # Each interval is a share of one of the mesh's.
    piece, start, length = np.arange(len(mesh) - 1), np.zeros(len(mesh) - 1), np.ones(len(mesh) - 1)
    total, magnitude, reach = np.zeros(size), np.zeros(size), np.ptp(mesh[np.isfinite(mesh)]) or 1
    for _ in range(_MOST_ROUNDS):
        if len(piece) * size * 30 > _MOST_NUMBERS:
            break
        u = start[:, None, None] + length[:, None, None] * (_STARTS + _LENGTHS * (_GAUSS_NODES + 1) / 2)
        a, b = mesh[piece, None, None], mesh[piece + 1, None, None]
        with np.errstate(all="ignore"):
            points = np.where(
                np.isinf(a), b - reach * (1 / u - 1), np.where(np.isinf(b), a + reach * u / (1 - u), a + (b - a) * u)
            )
            slopes = np.where(np.isinf(a), reach / u**2, np.where(np.isinf(b), reach / (1 - u) ** 2, b - a))
            weights = slopes * length[:, None, None] * _LENGTHS * _GAUSS_WEIGHTS / 2
            sums = (weights[:, :, None] @ values(points.ravel()).reshape(*u.shape, size))[:, :, 0]
        if not np.isfinite(sums).all():
            break
        halves = sums[:, 1] + sums[:, 2]
        allowed = rtol * np.abs(total + halves.sum(0)) + 1e-13 * (magnitude + np.abs(sums[:, 1:]).sum((0, 1)))
        is_good = (np.abs(halves - sums[:, 0]) <= allowed / 8).all(1)
        total, magnitude = total + halves[is_good].sum(0), magnitude + np.abs(halves[is_good]).sum(0)
        if is_good.all():
            return np.asarray(total)
        piece, length = np.tile(piece[~is_good], 2), length[~is_good] / 2
        start, length = np.append(start[~is_good], start[~is_good] + length), np.tile(length, 2)
    return None


def _steps(lengths: NDArray, slopes: NDArray) -> NDArray:
    """For `S' = J S + R`, where `slopes` is `[J R]` at each node of each step: `[M N]`, for the step `S ↦ M S + N`."""
    count, stages, size, _ = slopes.shape
    weights = lengths[:, None, None] * _RADAU_MATRIX
    coupling = weights[:, :, None, :, None] * slopes[..., :size].transpose(0, 2, 1, 3)[:, None]
    system = np.eye(stages * size) - coupling.reshape(count, stages * size, -1)
    # The step's result is its last stage, so only those rows of the inverse are needed.
    rows = np.linalg.solve(system.mT, np.eye(stages * size)[None, :, -size:]).mT.reshape(count, size, stages, size)
    of_forcing = (weights.mT[:, None] @ rows).reshape(count, size, -1) @ slopes[..., size:].reshape(
        count, stages * size, -1
    )
    return np.concatenate([rows.sum(2), of_forcing], axis=2)


def tangents(
    slopes: Callable[[NDArray], NDArray | None], start: NDArray, stops: NDArray, mesh: NDArray, rtol: Any, atol: Any
) -> NDArray | None:
    """The matrix `S` at each stop, if `S' = J S + R`. `slopes` gives `[J R]` at times that are in order."""
    (size, count), direction = start.shape, np.sign(stops[-1] - stops[0])
    mesh, stops = direction * mesh, direction * stops
    mesh = np.union1d(stops, mesh[(stops[0] < mesh) & (mesh < stops[-1])])
    for _ in range(_MOST_ROUNDS):
        widths = np.diff(mesh)
        if len(widths) * size * (size + count) * 16 > _MOST_NUMBERS:
            break
        shares = (_STARTS + _LENGTHS * _RADAU_NODES).ravel()
        times, places = np.unique(
            np.minimum(mesh[:-1, None] + widths[:, None] * shares, mesh[1:, None]), return_inverse=True
        )
        found = slopes(direction * times)
        if found is None or not np.isfinite(found).all():
            break
        with np.errstate(all="ignore"):
            lengths = direction * np.outer(widths, _LENGTHS).ravel()
            steps = _steps(lengths, found[places.reshape(len(lengths), -1)]).reshape(len(widths), 3, size, -1)
            whole, halves = steps[:, 0], steps[:, 2, :, :size] @ steps[:, 1]
            halves[..., size:] += steps[:, 2, :, size:]
            path = [start]
            for factor, shift in zip(halves[..., :size], halves[..., size:], strict=True):
                path.append(factor @ path[-1] + shift)
            states, difference = np.array(path), whole - halves
            errors = np.abs(difference[..., :size] @ states[:-1] + difference[..., size:])
            errors = (errors / (atol + rtol * np.maximum(np.abs(states[:-1]), np.abs(states[1:])))).max((1, 2))
        # The halves are at least sixteen times as exact as the whole, whose error this is.
        if (errors <= 16).all():
            return np.asarray(states[np.searchsorted(mesh, stops)])
        parts = np.where(errors <= 8, 1, np.ceil(np.nan_to_num(errors, nan=np.inf).clip(0, 8.0**6) ** (1 / 6))).astype(
            int
        )
        within = np.arange(parts.sum()) - np.repeat(np.cumsum(parts) - parts, parts)
        mesh = np.union1d(mesh, np.repeat(mesh[:-1], parts) + within * np.repeat(widths / parts, parts))
    return None

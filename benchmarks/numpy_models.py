"""Models written in plain NumPy, in float64: 20 gradients from cold, against HIPS autograd.

Each time is taken in a new process. The clock starts once the library and SciPy are imported and the data exist.
"""

import importlib.util
import time
from collections.abc import Callable
from typing import Any

import numpy

from benchmarks.fresh import in_fresh_process
from benchmarks.report import Run, format_ratio, format_seconds, print_table, ratio_of
from benchmarks.timing import Samples

GRADIENTS = 20
# A multiple of autograd's time.
LIMIT = 1.5
Model = tuple[Callable[[Any], Any], numpy.ndarray]


def gaussian_process(np: Any) -> Model:
    """The negative log marginal likelihood of 200 points, by the logarithms of three scales."""
    rng = numpy.random.default_rng(0)
    x = numpy.sort(rng.uniform(0, 10, 200))
    y, distances = numpy.sin(x) + 0.1 * rng.normal(size=200), numpy.subtract.outer(x, x)

    def loss(logs: Any) -> Any:
        length, signal, noise = np.exp(logs)
        kernel = signal**2 * np.exp(-0.5 * (distances / length) ** 2) + noise**2 * np.eye(len(x))
        factor = np.linalg.cholesky(kernel)
        whitened = np.linalg.solve(factor, y)
        return 0.5 * np.dot(whitened, whitened) + np.sum(np.log(np.diag(factor)))

    return loss, numpy.log([1.0, 1.0, 0.3])


def sinkhorn(np: Any) -> Model:
    """The cost of transport between two clouds of 100 points after 100 iterations, by the points of one."""
    rng = numpy.random.default_rng(0)
    targets, mass = rng.normal(size=(100, 2)), numpy.full(100, 0.01)

    def loss(points: Any) -> Any:
        cost = np.sum((points[:, None] - targets) ** 2, axis=-1)
        kernel, v = np.exp(-cost / 0.5), np.ones(100)
        for _ in range(100):
            u = mass / np.dot(kernel, v)
            v = mass / np.dot(kernel.T, u)
        return np.sum(np.outer(u, v) * kernel * cost)

    return loss, rng.normal(size=(100, 2))


MODELS = {"Gaussian process": gaussian_process, "Sinkhorn": sinkhorn}


def descend(model: str, library: str) -> tuple[float, list[float]]:
    """The seconds that the gradients took, and where they led."""
    importlib.import_module("scipy.linalg")
    grad = importlib.import_module(library).grad
    loss, x = MODELS[model](importlib.import_module("autograd.numpy" if library == "autograd" else "numpy"))
    start = time.perf_counter()
    for _ in range(GRADIENTS):
        x = x - 1e-3 * numpy.asarray(grad(loss)(x))
    return time.perf_counter() - start, x.ravel().tolist()


def measure(run: Run) -> None:
    libraries = ["unified_api", *(["autograd"] if importlib.util.find_spec("autograd") else [])]
    rows = []
    for model in MODELS:
        times: dict[str, Samples] = {}
        with run.attempt(f"{model} in plain NumPy"):
            rounds = [[in_fresh_process(descend, model, x) for x in libraries] for _ in range(run.effort.processes)]
            numpy.testing.assert_allclose(rounds[0][0][1], rounds[0][-1][1], rtol=1e-8)
            times = {name: Samples([each[at][0] for each in rounds]) for at, name in enumerate(libraries)}
            shown = [format_seconds(times[x].median) if x in times else "-" for x in ("unified_api", "autograd")]
            rows.append([model, *shown, format_ratio(ratio_of(times, "unified_api", "autograd"))])
        run.target(f"{model} in NumPy, from cold", "autograd", LIMIT, ratio_of(times, "unified_api", "autograd"))
    print_table(f"{GRADIENTS} gradients of plain NumPy from cold", ["Model", "ua.grad", "autograd", "Ratio"], rows)

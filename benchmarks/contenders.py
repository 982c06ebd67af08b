"""How each contender takes a step: the loss and all gradients, with every result waited for."""

import importlib.util
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from benchmarks import baseline, namespaces
from benchmarks.eager import Eager, Result, torch_eager, unified_eager
from benchmarks.namespaces import Array
from benchmarks.programs import Program
from benchmarks.workloads import Workload


def _share_the_gpu() -> bool:
    """Whether JAX runs on an NVIDIA GPU. If so, it leaves memory for the others, and multiplies in true float32."""
    if shutil.which("nvidia-smi") is None:
        return False
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    if jax.default_backend() == "gpu":
        jax.config.update("jax_default_matmul_precision", "highest")
    return jax.default_backend() == "gpu"


ON_GPU = _share_the_gpu()


@dataclass(frozen=True)
class Runner:
    step: Callable[[], Any]
    to_numpy: Callable[[Array], np.ndarray] = np.asarray
    scope: Callable[[], AbstractContextManager[Any]] = nullcontext
    """Entered around a run of steps, outside the clock."""
    finish: Callable[[], Any] = lambda: None
    """Waits for what the last step left running, such as an optimiser's update."""
    ops_on_host: Callable[[], int] = int
    """A count that rises for as long as the step has not been compiled."""


def _program_step(program: Program, library: Eager) -> Callable[[], Result]:
    return partial(next, program.start(library, program.steps))


def _converted_batches(workload: Workload, convert: Callable[[np.ndarray], Array]) -> Iterator[list[Any]]:
    converted: dict[int, Array] = {}  # batches may share arrays

    def visit(value: Any) -> Any:
        if isinstance(value, list):
            return [visit(item) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        if id(value) not in converted:
            converted[id(value)] = convert(value)
        return converted[id(value)]

    return cycle([visit(list(batch)) for batch in workload.batches])


def _tape_step(library: Any, xp: namespaces.Namespace, workload: Workload) -> Callable[..., Result]:
    """The same code serves this library and TensorFlow."""
    variables = [library.Variable(parameter) for parameter in workload.parameters]

    def step(*batch: Any) -> Result:
        with library.GradientTape() as tape:
            loss = workload.loss(xp, variables, *batch)
        gradients = tape.gradient(loss, variables)
        if workload.learning_rate is not None:
            for variable, gradient in zip(variables, gradients, strict=True):
                variable.assign_sub(workload.learning_rate * gradient)
        return loss, gradients

    return step


def unified_runner(workload: Workload | Program, *, fuse: bool = True, compiled: bool = False) -> Runner:
    import unified_api as ua

    context = ua.ImmediateContext(fuse=fuse)

    def waited_step() -> Result:
        # The result must be alive during the wait, or the queue would drop the work as unused.
        result = compute(*next(batches))
        context.sync()
        return result

    with ua.use_context(context):
        if isinstance(workload, Program):
            step = _program_step(workload, unified_eager())
        else:
            compute = _tape_step(ua, namespaces.unified_namespace(), workload)
            compute = ua.function(compute) if compiled else compute
            batches, step = _converted_batches(workload, ua.asarray), waited_step
        context.sync()

    def ops_on_host() -> int:
        return getattr(ua.stats(), "ops_on_host", 0)  # a baseline may have no such count

    return Runner(step, lambda tensor: tensor.numpy(), partial(ua.use_context, context), context.sync, ops_on_host)


def baseline_runner(workload: Workload, *, compiled: bool = False) -> Runner:
    with baseline.imported():
        runner = unified_runner(workload, compiled=compiled)

    @contextmanager
    def scope() -> Iterator[None]:
        with baseline.imported(), runner.scope():
            yield

    return replace(runner, scope=scope)


def jax_runner(workload: Workload, *, compiled: bool = False) -> Runner:
    import jax

    value_and_grad = jax.value_and_grad(partial(workload.loss, namespaces.jax_namespace()))
    parameters = jax.block_until_ready(jax.device_put(workload.parameters))
    batches = _converted_batches(workload, jax.device_put)
    rate = workload.learning_rate

    def compute(parameters: list[Array], *batch: Any) -> tuple[Array, list[Array], list[Array]]:
        loss, gradients = value_and_grad(parameters, *batch)
        updated = [] if rate is None else [p - rate * g for p, g in zip(parameters, gradients, strict=True)]
        return loss, gradients, updated

    run = jax.jit(compute) if compiled else compute

    def step() -> Result:
        nonlocal parameters
        loss, gradients, updated = run(parameters, *next(batches))
        # A compiled program's outputs are ready together; `jax.block_until_ready` costs more.
        for array in (loss,) if compiled else (loss, *gradients, *updated):
            array.block_until_ready()
        parameters = updated or parameters
        return loss, gradients

    return Runner(step)


def _torch_step(workload: Workload, device: str) -> Callable[[], Result]:
    import torch

    def convert(array: np.ndarray, image_axes: tuple[int, ...]) -> Array:
        tensor = torch.tensor(array, dtype=torch.int64 if array.dtype.kind == "i" else None, device=device)
        if tensor.ndim == 4:  # PyTorch's axis order, in its faster memory format
            return tensor.permute(image_axes).contiguous(memory_format=torch.channels_last)
        return tensor

    xp = namespaces.torch_namespace()
    parameters = [convert(parameter, (3, 2, 0, 1)).requires_grad_() for parameter in workload.parameters]
    batches = _converted_batches(workload, partial(convert, image_axes=(0, 3, 1, 2)))

    def step() -> Result:
        loss = workload.loss(xp, parameters, *next(batches))
        gradients = torch.autograd.grad(loss, parameters)
        if workload.learning_rate is not None:
            with torch.no_grad():
                for parameter, gradient in zip(parameters, gradients, strict=True):
                    parameter.sub_(gradient, alpha=workload.learning_rate)
        if device == "cuda":
            torch.cuda.synchronize()
        return loss, list(gradients)

    return step


def torch_runner(workload: Workload | Program, *, threads: int) -> Runner:
    import torch

    device = "cuda" if ON_GPU and torch.cuda.is_available() else "cpu"
    torch.backends.cudnn.allow_tf32 = False
    is_program = isinstance(workload, Program)

    def to_numpy(tensor: Array) -> np.ndarray:
        is_permuted = tensor.ndim == 4 and not is_program
        return (tensor.permute(2, 3, 1, 0) if is_permuted else tensor).detach().to_dense().cpu().numpy()

    @contextmanager
    def scope() -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            yield
        finally:
            torch.set_num_threads(before)

    step = _program_step(workload, torch_eager(device)) if is_program else _torch_step(workload, device)
    return Runner(step, to_numpy, scope, getattr(torch, device).synchronize)


def tensorflow_runner(workload: Workload, *, compiled: bool = False) -> Runner:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    import tensorflow as tf

    # On the CPU an op has finished when it returns, so there is nothing to wait for.
    scope = partial(tf.device, "CPU") if tf.config.list_physical_devices("GPU") else nullcontext
    with scope():
        compute = _tape_step(tf, namespaces.tensorflow_namespace(), workload)
        batches = _converted_batches(workload, tf.constant)
    if compiled:
        compute = tf.function(compute, autograph=False)
    return Runner(lambda: compute(*next(batches)), scope=scope)


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Contender:
    label: str
    module: str
    variants: dict[str, Callable[..., Runner]]
    """Settings that all take part; the best one stands for the contender."""
    traces: bool = False
    runs_programs: bool = False
    is_baseline: bool = False

    def prepare(self, workload: Workload | Program) -> Runner:
        """With the first of the variants."""
        return next(iter(self.variants.values()))(workload)

    @property
    def installed(self) -> bool:
        return (
            baseline.VARIABLE in os.environ if self.is_baseline else importlib.util.find_spec(self.module) is not None
        )


_TORCH_VARIANTS = {
    f"{threads} thread{'s' * (threads > 1)}": partial(torch_runner, threads=threads)
    for threads in sorted({1, max(1, core_count() // 2), core_count()})
}

CONTENDERS = {
    "immediate": Contender("immediate", "unified_api", {"": unified_runner}, runs_programs=True),
    "unfused": Contender("`fuse=False`", "unified_api", {"": partial(unified_runner, fuse=False)}),
    "function": Contender("`ua.function`", "unified_api", {"": partial(unified_runner, compiled=True)}, True),
    "baseline": Contender("baseline", "unified_api", {"": baseline_runner}, is_baseline=True),
    "baseline-function": Contender(
        "baseline's `ua.function`", "unified_api", {"": partial(baseline_runner, compiled=True)}, True, is_baseline=True
    ),
    "jax": Contender("`jax.grad`", "jax", {"": jax_runner}),
    "jax-jit": Contender("`jax.jit`", "jax", {"": partial(jax_runner, compiled=True)}, True),
    "torch": Contender(
        "PyTorch", "torch", {"": partial(torch_runner, threads=1)} if ON_GPU else _TORCH_VARIANTS, runs_programs=True
    ),
    "tf": Contender("TensorFlow", "tensorflow", {"": tensorflow_runner}),
    "tf-function": Contender("`tf.function`", "tensorflow", {"": partial(tensorflow_runner, compiled=True)}, True),
}
OURS = ["immediate", "unfused", "function"]
BASELINES = {"immediate": "baseline", "function": "baseline-function"}

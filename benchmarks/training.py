"""Training at a real size against PyTorch: the time of a step, and the peak memory above the imports.

    python -m benchmarks.training [attention adamw tied-embedding gpt2] [--ways immediate function torch torch.compile]

Each contender has a process of its own, whose compiler's memory counts too. A model is written once for both
libraries, and their losses and gradients must agree. On a GPU the GPT-2 has its 124 million parameters.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.fresh import in_fresh_process

WAYS = ("immediate", "function", "torch", "torch.compile")
LEARNING_RATE, WEIGHT_DECAY = 1e-4, 1e-2
# The elements of a gradient whose norms are compared. Over millions, PyTorch's norm is off by more than is allowed.
COMPARED = 4096


@dataclass
class Work:
    """`loss(nn, weights, *inputs)`. The weights are drawn as they are needed, so that no second copy counts."""

    shapes: dict[str, tuple[int, ...]]
    inputs: list[np.ndarray]
    loss: Callable[..., Any]
    deviation: float = 0.02
    updates: bool = True
    autocasts: bool = False

    def weights(self, convert: Callable[[np.ndarray], Any]) -> dict[str, Any]:
        rng = np.random.default_rng(0)
        return {name: convert(rng.standard_normal(s, np.float32) * self.deviation) for name, s in self.shapes.items()}


def attention(length: int = 4096, heads: int = 8, size: int = 64) -> Work:
    shapes = dict.fromkeys("qkv", (1, length, heads, size))
    return Work(shapes, [], lambda nn, w: (nn.attention(*w.values()) ** 2).sum(), deviation=1, updates=False)


def adamw(layers: int = 12, width: int = 2048, batch: int = 8) -> Work:
    def loss(nn: Any, weights: dict[str, Any], x: Any) -> Any:
        for w in weights.values():
            x = x + nn.gelu(x @ w)
        return (x**2).mean()

    x = np.random.default_rng(1).standard_normal((batch, width), np.float32)
    return Work({str(layer): (width, width) for layer in range(layers)}, [x], loss, (width * layers) ** -0.5 / 2)


def tied_embedding(words: int = 32_000, width: int = 256, tokens: int = 1024) -> Work:
    def loss(nn: Any, w: dict[str, Any], ids: Any) -> Any:
        return nn.cross_entropy(nn.gelu(w["table"][ids[:-1]] @ w["hidden"]) @ w["table"].T, ids[1:])

    ids = np.random.default_rng(1).integers(words, size=tokens + 1)
    return Work({"table": (words, width), "hidden": (width, width)}, [ids], loss)


def gpt2(layers: int = 4, width: int = 256, words: int = 8192, batch: int = 2, length: int = 512) -> Work:
    def loss(nn: Any, w: dict[str, Any], ids: Any) -> Any:
        dense = lambda x, name: nn.dense(x, w[name], w[f"{name} bias"])
        norm = lambda x, name: nn.layer_norm(x, 1 + w[name], w[f"{name} bias"])
        x = w["words"][ids[:, :-1]] + w["positions"]
        for n in range(layers):
            heads = dense(norm(x, f"{n} first"), f"{n} heads").reshape(batch, length, 3, width // 64, 64)
            x = x + dense(nn.attention(*nn.unstack(heads, 2)).reshape(x.shape), f"{n} mix")
            x = x + dense(nn.gelu(dense(norm(x, f"{n} second"), f"{n} up")), f"{n} down")
        return nn.cross_entropy(norm(x, "last") @ w["words"].T, ids[:, 1:])

    block = {"first": (width,), "heads": (width, 3 * width), "mix": (width, width), "second": (width,)}
    block |= {"up": (width, 4 * width), "down": (4 * width, width)}
    shapes = {f"{n} {name}": shape for n in range(layers) for name, shape in block.items()} | {"last": (width,)}
    shapes |= {f"{name} bias": shape[-1:] for name, shape in shapes.items()}
    shapes |= {"words": (words, width), "positions": (length, width)}
    return Work(shapes, [np.random.default_rng(1).integers(words, size=(batch, length + 1))], loss, autocasts=True)


# Name: (the work; the most time, and memory, as multiples of PyTorch eager's).
WORKS: dict[str, tuple[Callable[..., Work], tuple[float, float] | None]] = {
    "attention": (attention, (1.5, 1.6)),
    "adamw": (adamw, (1.2, 1.6)),
    "tied-embedding": (tied_embedding, (1.2, 1.6)),
    "gpt2": (gpt2, None),
}
FULL_GPT2 = {"layers": 12, "width": 768, "words": 50_257, "batch": 8, "length": 1024}


def ours(way: str) -> Callable[[Work], Callable[[], list[float]]]:
    """Imports the library. Its step gives the loss and the size of a part of the last gradient."""
    import optax

    import unified_api as ua

    nn = SimpleNamespace(
        attention=lambda *qkv: ua.nn.dot_product_attention(*qkv, is_causal=True),
        cross_entropy=lambda x, ids: ua.nn.sparse_softmax_cross_entropy_with_logits(logits=x, labels=ids).mean(),
        dense=lambda x, w, bias: ua.nn.bias_add(x @ w, bias),
        gelu=ua.nn.gelu,
        layer_norm=ua.nn.layer_norm,
        unstack=lambda x, axis: ua.unstack(x, axis=axis),
    )

    def prepare(work: Work) -> Callable[[], list[float]]:
        weights = work.weights(ua.Variable)
        optimizer = (
            ua.Optimizer(optax.adamw(LEARNING_RATE, weight_decay=WEIGHT_DECAY), weights) if work.updates else None
        )

        def step(*inputs: Any) -> Any:
            with ua.GradientTape() as tape, ua.autocast(ua.bfloat16 if work.autocasts else None):
                loss = work.loss(nn, weights, *inputs)
            gradients = tape.gradient(loss, weights)
            if optimizer:
                optimizer.apply_gradients(gradients)
            # Without an update, the gradients are the result, or XLA would not compute them.
            return (
                loss,
                ua.linalg.vector_norm(gradients[[*weights][-1]].reshape(-1)[:COMPARED]),
                None if optimizer else gradients,
            )

        run, inputs = ua.function(step) if way == "function" else step, list(map(ua.asarray, work.inputs))

        def finished() -> list[float]:
            results = run(*inputs)
            ua.current_context().sync()
            return [results[0].item(), results[1].item()]

        return finished

    return prepare


def theirs(way: str) -> Callable[[Work], Callable[[], list[float]]]:
    import torch
    from torch.nn import functional

    device = "cuda" if torch.cuda.is_available() else "cpu"
    attend = lambda *qkv: functional.scaled_dot_product_attention(*[x.transpose(1, 2) for x in qkv], is_causal=True)
    nn = SimpleNamespace(
        attention=lambda *qkv: attend(*qkv).transpose(1, 2),
        cross_entropy=lambda x, ids: functional.cross_entropy(x.flatten(0, -2), ids.flatten()),
        dense=lambda x, w, bias: functional.linear(x, w.T, bias),
        gelu=lambda x: functional.gelu(x, approximate="tanh"),
        layer_norm=lambda x, scale, bias: functional.layer_norm(x, x.shape[-1:], scale, bias),
        unstack=torch.unbind,
    )
    # An optimiser imports the compiler, which is an import like any other.
    torch.optim.AdamW([torch.zeros(1)])

    def prepare(work: Work) -> Callable[[], list[float]]:
        weights = work.weights(lambda x: torch.from_numpy(x).to(device).requires_grad_())
        optimizer = torch.optim.AdamW(weights.values(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
        inputs = [torch.from_numpy(x).to(device) for x in work.inputs]
        forward = torch.compile(work.loss) if way == "torch.compile" else work.loss

        def step() -> list[float]:
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=work.autocasts):
                loss = forward(nn, weights, *inputs)
            loss.backward()
            if work.updates:
                optimizer.step()
            return [loss.item(), weights[[*weights][-1]].grad.flatten()[:COMPARED].norm().item()]

        return step

    return prepare


def _megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def measure(name: str, way: str, steps: int, sizes: dict[str, int]) -> dict[str, Any]:
    """The times are medians over the later half of the steps."""
    prepare = (theirs if way.startswith("torch") else ours)(way)
    start = _megabytes("VmRSS")
    step, times, results = prepare(WORKS[name][0](**sizes)), [], []
    for _ in range(steps):
        before = time.perf_counter(), time.process_time()
        results.append(step())
        times.append((time.perf_counter() - before[0], time.process_time() - before[1]))
    seconds, cpu_seconds = map(statistics.median, zip(*times[steps // 2 :], strict=True))
    peak = _megabytes("VmHWM") - start
    return {"time": seconds, "cpu": cpu_seconds, "start": times[0][0], "memory": peak, "first": results[0]}


def has_gpu() -> bool:
    import jax

    return jax.default_backend() == "gpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("works", nargs="*", help=f"of {', '.join(WORKS)} (default: all)")
    parser.add_argument("--ways", nargs="+", choices=WAYS, help="default: all, and torch.compile only for gpt2")
    parser.add_argument("--steps", type=int, help="default: 10, and 30 for gpt2, which takes longer to settle")
    parser.add_argument("--size", nargs="+", default=[], metavar="NAME=N", help="such as length=8192")
    options = parser.parse_args()
    print("| Work | Way | Step | CPU time | First step | Peak memory | Time, memory over PyTorch's | At most |")
    print("|---" * 8 + "|")
    for name in options.works or WORKS:
        sizes = dict(FULL_GPT2) if name == "gpt2" and in_fresh_process(has_gpu) else {}
        sizes |= {key: int(value) for key, value in (size.split("=") for size in options.size)}
        ways = options.ways or WAYS[: None if name == "gpt2" else -1]
        steps = options.steps or (30 if name == "gpt2" else 10)
        found = {way: in_fresh_process(measure, name, way, steps, sizes) for way in ways}
        for way, own in found.items():
            base, target = found.get("torch", own), None if way.startswith("torch") else WORKS[name][1]
            np.testing.assert_allclose(own["first"], base["first"], rtol=3e-2 if name == "gpt2" else 1e-3)
            ratios = f"{own['time'] / base['time']:.2f}, {own['memory'] / base['memory']:.2f}"
            cells = [
                *[f"{own[key] * 1e3:.0f} ms" for key in ("time", "cpu", "start")],
                f"{own['memory']:.0f} MB",
                ratios,
            ]
            print("|", " | ".join([name, way, *cells, ", ".join(map(str, target or ()))]), "|", flush=True)


if __name__ == "__main__":
    # By its own name, so that the new processes can import what they are to call.
    from benchmarks import training

    training.main()

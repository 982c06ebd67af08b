"""A Flax transformer through `ua.from_jax`: as our own ops, as one opaque op, and in JAX alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.agreement import check_agreement, first_results
from benchmarks.contenders import Runner
from benchmarks.fresh import in_fresh_process
from benchmarks.report import Run, format_ratio, format_seconds, print_table, ratio_of
from benchmarks.timing import Samples, race, timed

LABELS = {
    "immediate": "`from_jax`, immediate",
    "opaque": "`from_jax(opaque=True)`, immediate",
    "function": "`from_jax` under `ua.function`",
    "jax": "`jax.jit(jax.value_and_grad(...))`",
}
# What is measured, of whom, against whom, and the most that the ratio may be.
TARGETS = (
    ("warm", "immediate", "opaque", 1.2),
    ("warm", "function", "jax", 1.1),
    ("first call", "immediate", "jax", 2),
    ("first call", "function", "jax", 2),
)


def transformer(
    blocks: int = 4, width: int = 128, length: int = 64, batch: int = 8, vocabulary: int = 512
) -> tuple[Callable[..., Any], Any, np.ndarray]:
    """A causal language model's loss, its parameters, and a batch of tokens."""
    import flax.linen as nn
    import jax
    import optax

    class Transformer(nn.Module):
        @nn.compact
        def __call__(self, tokens: Any) -> Any:
            x = nn.Embed(vocabulary, width)(tokens) + self.param("positions", nn.initializers.zeros, (length, width))
            mask = nn.make_causal_mask(tokens)
            for _ in range(blocks):
                x += nn.MultiHeadDotProductAttention(4)(nn.LayerNorm()(x), mask=mask)
                x += nn.Dense(width)(nn.gelu(nn.Dense(4 * width)(nn.LayerNorm()(x))))
            return nn.Dense(vocabulary)(nn.LayerNorm()(x))

    def loss(parameters: Any, tokens: Any) -> Any:
        logits = Transformer().apply(parameters, tokens[:, :-1])
        return optax.softmax_cross_entropy_with_integer_labels(logits, tokens[:, 1:]).mean()

    rng = np.random.default_rng(0)
    tokens = rng.integers(0, vocabulary, (batch, length + 1), np.int32)
    shapes = jax.eval_shape(Transformer().init, jax.random.key(0), tokens[:, :-1])
    return loss, jax.tree.map(lambda x: rng.normal(0, 0.1, x.shape).astype(x.dtype), shapes), tokens


def _runner(name: str) -> Runner:
    import jax

    import unified_api as ua

    loss, parameters, tokens = transformer()
    if name == "jax":
        compute, arguments = jax.jit(jax.value_and_grad(loss)), jax.device_put((parameters, tokens))
        return Runner(lambda: _flat(*jax.block_until_ready(compute(*arguments))))
    weights, batch, imported = ua.variables(parameters), ua.asarray(tokens), ua.from_jax(loss, opaque=name == "opaque")

    def gradients(batch: Any) -> Any:
        with ua.GradientTape() as tape:
            value = imported(weights, batch)
        return _flat(value, tape.gradient(value, weights))

    compute = ua.function(gradients) if name == "function" else gradients

    def step() -> Any:
        result = compute(batch)
        ua.current_context().sync()
        return result

    return Runner(step, lambda tensor: tensor.numpy(), ops_on_host=lambda: getattr(ua.stats(), "ops_on_host", 0))


def _flat(loss: Any, gradients: Any) -> Any:
    import jax

    return loss, jax.tree.leaves(gradients)


def _as_one(results: list[np.ndarray]) -> list[np.ndarray]:
    """The gradient of a key's bias is zero but for rounding, so the gradients are compared as a whole."""
    return [results[0], np.concatenate([gradient.ravel() for gradient in results[1:]])]


def first_call(name: str) -> float:
    return timed(_runner(name).step)[0]


def measure(run: Run) -> None:
    expected, runners, first = _as_one(first_results(_runner("jax"))), {}, {}
    for name, label in LABELS.items():
        with run.attempt(f"Flax transformer, {label}"):
            runner = _runner(name)
            check_agreement(_as_one(first_results(runner)), expected)
            first[name] = Samples([in_fresh_process(first_call, name) for _ in range(run.effort.processes)])
            runners[name] = runner
    figures = {"warm": race(runners, run.effort), "first call": first}

    def cells(name: str, samples: dict[str, Samples]) -> list[str]:
        return [format_seconds(samples[name].median), format_ratio(ratio_of(samples, name, "jax"))]

    print_table(
        "A Flax transformer (4 blocks, width 128, 8 sequences of 64): the loss and all gradients",
        ["", "warm step", "over JAX", "first call", "over JAX"],
        [[LABELS[name], *cells(name, figures["warm"]), *cells(name, first)] for name in runners],
    )
    for what, name, against, limit in TARGETS:
        ratio = ratio_of(figures[what], name, against)
        run.target(f"Flax transformer, {LABELS[name]}: {what}", LABELS[against], limit, ratio)

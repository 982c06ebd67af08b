"""What a whole eager program needs beyond the array namespace, as the users of each library spell it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.namespaces import Array, Namespace, torch_namespace, unified_namespace

Result = tuple[Array, list[Array]]
"""The loss and the gradients."""
Differentiate = Callable[[Callable[[], Array]], Result]
"""Computes a loss and its gradients, and lets the optimiser step, if there is one."""

WEIGHT_DECAY = 0.01


@dataclass(frozen=True)
class Eager:
    module: Any
    """For what both spell alike: `stack`, `concat`, `linalg.solve`."""
    xp: Namespace
    tensor: Callable[[np.ndarray], Array]
    parameter: Callable[[np.ndarray], Array]
    gradients: Callable[[list[Array]], Differentiate]
    adamw: Callable[[list[Array], float], Differentiate]
    sgd: Callable[[list[Array], float], Differentiate]
    inference: Callable[[], AbstractContextManager[Any]]
    embed: Callable[[Array, Array], Array]
    """`(table, ids)`."""
    embed_sparsely: Callable[[Array, Array], Array]
    attention: Callable[..., Array]
    """`(query, key, value, mask=None, is_causal=False)`, on `(batch, length, heads, width)`."""
    cross_entropies: Callable[[Array, Array], Array]
    """One for each row of logits."""
    log_softmax: Callable[[Array], Array]
    segment_sum: Callable[[Array, Array, int], Array]
    draw: Callable[[Array], int]
    """Samples from a vector of logits."""


def unified_eager() -> Eager:
    import optax

    import unified_api as ua

    def differentiate(variables: list[Array], optimizer: ua.Optimizer | None = None) -> Differentiate:
        def step(compute_loss: Callable[[], Array]) -> Result:
            with ua.GradientTape() as tape:
                loss = compute_loss()
            gradients = tape.gradient(loss, variables)
            if optimizer is not None:
                optimizer.apply_gradients(gradients)
            return loss, gradients

        return step

    def optimized_by(transform: Callable[[float], Any]) -> Callable[[list[Array], float], Differentiate]:
        return lambda variables, rate: differentiate(variables, ua.Optimizer(transform(rate), variables))

    def cross_entropies(logits: Array, labels: Array) -> Array:
        return ua.nn.sparse_softmax_cross_entropy_with_logits(logits=logits, labels=labels)

    ua.random.seed(0)
    return Eager(
        module=ua,
        xp=unified_namespace(),
        tensor=ua.asarray,
        parameter=ua.Variable,
        gradients=differentiate,
        adamw=optimized_by(partial(optax.adamw, weight_decay=WEIGHT_DECAY)),
        sgd=optimized_by(optax.sgd),
        inference=nullcontext,
        embed=ua.nn.embedding_lookup,
        embed_sparsely=ua.nn.embedding_lookup,
        attention=ua.nn.dot_product_attention,
        cross_entropies=cross_entropies,
        log_softmax=ua.nn.log_softmax,
        segment_sum=ua.segment_sum,
        draw=lambda logits: ua.random.categorical(logits).item(),
    )


def torch_eager(device: str) -> Eager:
    import torch
    from torch.nn import functional

    def gradients(parameters: list[Array]) -> Differentiate:
        def step(compute_loss: Callable[[], Array]) -> Result:
            loss = compute_loss()
            return loss, list(torch.autograd.grad(loss, parameters))

        return step

    def optimized_by(kind: Callable[..., Any], parameters: Sequence[Array], rate: float) -> Differentiate:
        optimizer = kind(parameters, rate)

        def step(compute_loss: Callable[[], Array]) -> Result:
            optimizer.zero_grad()
            loss = compute_loss()
            loss.backward()
            optimizer.step()
            return loss, [parameter.grad for parameter in parameters]

        return step

    def attention(query: Array, key: Array, value: Array, mask: Array = None, is_causal: bool = False) -> Array:
        heads_first = (x.transpose(1, 2) for x in (query, key, value))
        return functional.scaled_dot_product_attention(*heads_first, mask, is_causal=is_causal).transpose(1, 2)

    torch.manual_seed(0)
    return Eager(
        module=torch,
        xp=torch_namespace(),
        tensor=partial(torch.as_tensor, device=device),
        parameter=partial(torch.tensor, device=device, requires_grad=True),
        gradients=gradients,
        adamw=partial(optimized_by, partial(torch.optim.AdamW, weight_decay=WEIGHT_DECAY)),
        sgd=partial(optimized_by, torch.optim.SGD),
        inference=torch.no_grad,
        embed=lambda table, ids: functional.embedding(ids, table),
        embed_sparsely=lambda table, ids: functional.embedding(ids, table, sparse=True),
        attention=attention,
        cross_entropies=partial(functional.cross_entropy, reduction="none"),
        log_softmax=partial(torch.log_softmax, dim=-1),
        segment_sum=lambda rows, ids, count: rows.new_zeros(count, rows.shape[1]).index_add_(0, ids, rows),
        # Several times faster than `torch.distributions.Categorical`.
        draw=lambda logits: torch.multinomial(torch.softmax(logits.detach(), -1), 1).item(),
    )

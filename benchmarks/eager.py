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
    value_and_grad: Callable[..., Result]
    """`(function, *tensors)`, outside any training step."""
    inner_gradients: Callable[..., Sequence[Array]]
    """`(function, *tensors)`, inside a loss that is itself differentiated."""
    sigmoid: Callable[[Array], Array]
    softplus: Callable[[Array], Array]
    binary_cross_entropies: Callable[[Array, Array], Array]
    """`(logits, labels)`."""
    max: Callable[[Array, int], Array]
    logsumexp: Callable[[Array, int], Array]
    top_k: Callable[[Array, int], tuple[Array, Array]]
    chunks: Callable[[Array, int], Sequence[Array]]
    """Equal parts of the last axis."""
    conv: Callable[[Array, Array], Array]
    """Over one or two axes with no padding. Channels come last, and a kernel is `(*window, in, out)`."""
    halve: Callable[[Array], Array]
    """The maximum of each two by two pixels."""
    solve_lower: Callable[[Array, Array], Array]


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

    def value_and_grad(function: Callable[..., Array], *tensors: Array) -> Result:
        with ua.GradientTape() as tape:
            tape.watch(tensors)
            value = function(*tensors)
        return value, tape.gradient(value, list(tensors))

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
        value_and_grad=value_and_grad,
        inner_gradients=lambda function, *tensors: value_and_grad(function, *tensors)[1],
        sigmoid=ua.nn.sigmoid,
        softplus=ua.nn.softplus,
        binary_cross_entropies=lambda x, labels: ua.nn.sigmoid_cross_entropy_with_logits(logits=x, labels=labels),
        max=lambda x, axis: ua.max(x, axis=axis),
        logsumexp=ua.nn.logsumexp,
        top_k=ua.top_k,
        chunks=partial(ua.split, axis=-1),
        conv=ua.nn.conv,
        halve=partial(ua.nn.max_pool, window=2),
        solve_lower=partial(ua.linalg.solve_triangular, lower=True),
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

    def value_and_grad(function: Callable[..., Array], *tensors: Array) -> Result:
        leaves = [tensor.detach().requires_grad_() for tensor in tensors]
        value = function(*leaves)
        return value.detach(), list(torch.autograd.grad(value, leaves))

    def conv(x: Array, kernel: Array) -> Array:
        convolve = functional.conv1d if x.ndim == 3 else functional.conv2d
        return convolve(x.movedim(-1, 1), kernel.movedim((-1, -2), (0, 1))).movedim(1, -1)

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
        value_and_grad=value_and_grad,
        inner_gradients=lambda function, *tensors: torch.autograd.grad(function(*tensors), tensors, create_graph=True),
        sigmoid=torch.sigmoid,
        softplus=functional.softplus,
        binary_cross_entropies=partial(functional.binary_cross_entropy_with_logits, reduction="none"),
        max=torch.amax,
        logsumexp=torch.logsumexp,
        top_k=torch.topk,
        chunks=partial(torch.chunk, dim=-1),
        conv=conv,
        halve=lambda x: functional.max_pool2d(x.movedim(-1, 1), 2).movedim(1, -1),
        solve_lower=partial(torch.linalg.solve_triangular, upper=False),
    )

"""A user's program, for a type checker. Each planted mistake names the error that it must cause."""

from dataclasses import dataclass

import numpy as np

import unified_api as ua


@dataclass
class Dense:
    weights: ua.Variable
    bias: ua.Variable

    def __call__(self, x: ua.Tensor) -> ua.Tensor:
        return x @ self.weights + self.bias


def dense(inputs: int, outputs: int) -> Dense:
    return Dense(ua.Variable(ua.random.normal((inputs, outputs)) / inputs**0.5), ua.Variable(ua.zeros(outputs)))


hidden, head = dense(4, 8), dense(8, 3)
parameters = [hidden.weights, hidden.bias, head.weights, head.bias]


def loss_of(x: ua.Tensor, labels: ua.Tensor) -> ua.Tensor:
    logits = head(ua.nn.layer_norm(ua.nn.relu(hidden(x.reshape(-1, 4)))))
    losses = ua.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits)
    return losses.mean() + 1e-4 * (head.weights**2).sum(axis=(0, 1))


@ua.function
def step(x: ua.Tensor, labels: ua.Tensor, rate: float = 0.1) -> ua.Tensor:
    with ua.GradientTape() as tape:
        loss = loss_of(x, labels)
    for parameter, gradient in zip(parameters, tape.gradient(loss, parameters), strict=True):
        parameter -= rate * gradient
    return loss


def energy(x: ua.Tensor) -> ua.Tensor:
    return ua.sum(ua.where(x > 0, ua.exp(-x), 1 - x) / ua.linalg.norm(x))


@ua.custom_gradient
def reversed_gradient(x: ua.Tensor):  # type: ignore[no-untyped-def]
    return x, lambda g: -g


def correct() -> float:
    x, labels = ua.asarray(np.ones((2, 4), np.float32)), ua.asarray([0, 2])
    x[0, :2] = 0
    hidden.bias.trainable = True
    losses: list[float] = [float(step(x, labels, rate=0.01)) for _ in range(2)]
    losses.append(step(x, labels).item())
    slopes = [ua.grad(energy)(row) for row in x] + [ua.grad(energy)(np.ones(4, np.float32))]
    rows, columns = ua.stack(slopes).T.astype(ua.float16).shape
    values, vectors = ua.linalg.eigh(x @ x.mT)
    is_right = (head(hidden(x)).argmax(axis=-1) == labels) & ~ua.isnan(values)
    if is_right.any() and len(vectors) < rows * columns:
        head.bias.assign_add(abs(-head.bias).at[0].set(1.0))
    return sum(losses) + float(ua.vmap(energy)(reversed_gradient(x)).max())


def mistaken(x: ua.Tensor, w: ua.Variable) -> None:
    x.summ()  # error: attr-defined
    w.asign_sub(x)  # error: attr-defined
    (x * w).T.reshap(2)  # error: attr-defined
    ua.exp(x).maen()  # error: attr-defined
    x.assign(w)  # error: attr-defined
    ua.nn.rellu(x)  # error: attr-defined
    x.sum(dim=0)  # error: call-arg
    ua.mean(x, dim=0)  # error: call-arg
    ua.exp(x, 2)  # error: call-arg
    x.mean(axis="rows")  # error: arg-type
    step(x, x, 0.1, 4)  # error: call-overload
    step(x, x).backward()  # error: attr-defined
    ua.grad(energy)(x, x)  # error: call-overload

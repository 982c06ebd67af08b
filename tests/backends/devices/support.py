import jax
import numpy as np

import unified_api as ua

CPU = jax.devices("cpu")
# The default device, which may be a GPU, and three others.
DEVICES = [jax.devices()[0], *CPU[1:]]


def lives_on(tensor, *numbers):
    """Asks JAX, not `tensor.device`."""
    return tensor.jax().devices() == {DEVICES[number] for number in numbers}


def unpacked(device, tensor):
    return [part.tolist() for part in device.unpack(tensor)]


def batch(seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(8, 3)).astype(np.float32), rng.integers(0, 4, 8).astype(np.int32)


def weights(seed=1):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape).astype(np.float32) for shape in [(3, 5), (5, 4)]]


def training_step(variables, x, labels):
    with ua.GradientTape() as tape:
        logits = ua.tanh(x @ variables[0]) @ variables[1]
        loss = ua.mean(ua.nn.sparse_softmax_cross_entropy_with_logits(logits=logits, labels=labels))
    gradients = tape.gradient(loss, variables)
    for variable, gradient in zip(variables, gradients, strict=True):
        variable.assign_sub(0.1 * gradient)
    return loss, gradients


def reference_training(steps):
    """The loss and gradients of each step, by JAX on one device."""

    def loss(parameters, x, labels):
        logits = jax.numpy.tanh(x @ parameters[0]) @ parameters[1]
        return -(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, 4)).sum(axis=1).mean()

    parameters, results, step = weights(), [], jax.jit(jax.value_and_grad(loss))
    for number in range(steps):
        results.append(jax.device_get(step(parameters, *batch(number))))
        parameters = [w - 0.1 * g for w, g in zip(parameters, results[-1][1], strict=True)]
    return results

"""A custom device that lists the ops it runs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from unified_api.backends.custom_devices.custom import CustomDevice, DeviceOperation
from unified_api.backends.devices import names
from unified_api.core.errors import FailedPreconditionError
from unified_api.core.spec import PartialShape
from unified_api.ops.placement import to_device
from unified_api.ops.tensor import Tensor


class LoggedOp(NamedTuple):
    op_type: str
    input_shapes: tuple[PartialShape, ...]
    output_shapes: tuple[PartialShape, ...]

    def __str__(self) -> str:
        inputs, outputs = (", ".join(map(str, shapes)) for shapes in (self.input_shapes, self.output_shapes))
        return f"{self.op_type} {inputs} -> {outputs}"


class LoggingDevice(CustomDevice):
    """Runs ops on `device`, or where their inputs were, and lists each in `log`. Print it to see them.

    With `strict_scope_placement` it refuses ops outside its `with` block.

    >>> x = ua.ones(3)
    >>> with ua.LoggingDevice() as logger:
    ...     y = ua.exp(x)
    >>> print(logger)
    Exp (3,) -> (3,)
    """

    def __init__(self, device: Any = None, *, strict_scope_placement: bool = False) -> None:
        if device is not None:
            names.anchor(device)
        self.device = device
        self.strict_scope_placement = strict_scope_placement
        self.log: list[LoggedOp] = []
        # Whether a tensor has been copied to the device, and whether an op has run on it.
        self.arrived = self.executed = False

    def copy_tensor_to_device(self, tensor: Tensor) -> Tensor:
        self.arrived = True
        return to_device(tensor, self.device)

    def copy_tensor_from_device(self, value: Tensor) -> Tensor:
        return value

    def execute(self, operation: DeviceOperation) -> Sequence[Tensor]:
        if self.strict_scope_placement and not operation.is_placed:
            raise FailedPreconditionError(f"{self!r} is strict, and {operation.op_type} is outside its `with` block.")
        outputs = operation.run(operation.inputs, self.device)
        shapes = [tuple(x.handle.shape for x in tensors) for tensors in (operation.inputs, outputs)]
        self.log.append(LoggedOp(operation.op_type, *shapes))
        self.executed = True
        return outputs

    def __str__(self) -> str:
        return "\n".join(map(str, self.log))

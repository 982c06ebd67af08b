import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import unified_api as ua
from tests.backends.devices.support import CPU, lives_on

DTYPES = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def fields_of(capsule):
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return DLTensor.from_address(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor"))


class Producer:
    """Exports the floats 0, 1, 2 ... with exactly this shape and these strides, or with none."""

    def __init__(self, shape, strides):
        self.shape = (ctypes.c_int64 * len(shape))(*shape)
        self.strides = None if strides is None else (ctypes.c_int64 * len(strides))(*strides)

    def __dlpack_device__(self):
        return 1, 0

    def __dlpack__(self, **kwargs):
        capsule = np.arange(24, dtype=np.float32).__dlpack__()
        fields = fields_of(capsule)
        fields.ndim, fields.shape, fields.strides = len(self.shape), self.shape, self.strides
        return capsule


@pytest.mark.parametrize(
    ("shape", "choices"),
    [
        ((), [None]),
        ((4,), [None, (1,)]),
        ((4, 3, 2), [None, (6, 2, 1)]),
        ((1,), [(1,), (0,)]),
        ((4, 1, 2), [(2, 1, 1), (2, 0, 1)]),
        ((4, 3, 1), [(3, 1, 1), (3, 1, 0)]),
        ((4, 0, 2), [(0, 2, 1), (0, 1, 1), (0, 0, 1), (0, 2, 0)]),
    ],
)
def test_upstream_shapes_and_strides(shape, choices):
    expected = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    for strides in choices:
        np.testing.assert_array_equal(np.from_dlpack(ua.from_dlpack(Producer(shape, strides))), expected, strict=True)


@pytest.mark.parametrize("shape", [(-1, 4), (2**32, 2**32, 16)])
def test_impossible_shapes_are_refused(shape):
    with pytest.raises(ua.errors.InvalidArgumentError):
        ua.from_dlpack(Producer(shape, None))


def test_export_is_row_major_and_shares_memory_on_request():
    x = ua.ones((2, 3, 4))
    capsule = x.__dlpack__(copy=False)
    fields = fields_of(capsule)
    assert (fields.strides[:3], fields.byte_offset, x.__dlpack_device__()) == (
        [12, 4, 1],
        0,
        jnp.ones(1).__dlpack_device__(),
    )
    assert fields.data == x.jax().unsafe_buffer_pointer()


def test_a_consumer_that_writes_changes_no_variable():
    w = ua.Variable(ua.ones(3) * 2)
    capsule = w.__dlpack__()
    ctypes.memset(fields_of(capsule).data, 0, w.nbytes)
    assert w.tolist() == [2, 2, 2]


@pytest.mark.parametrize("dtype", DTYPES)
def test_numpy_round_trip(dtype):
    array = np.array([[0, 1], [2**53 - 1, 3]]).astype(dtype if dtype != "float16" else "int8").astype(dtype)
    np.testing.assert_array_equal(np.from_dlpack(ua.from_dlpack(array.T)), array.T, strict=True)


def test_an_import_from_jax_shares_memory():
    array = jnp.arange(4, dtype=jnp.bfloat16)
    tensor = ua.from_dlpack(array)
    capsule = tensor.__dlpack__(copy=False)
    assert fields_of(capsule).data == array.unsafe_buffer_pointer()
    np.testing.assert_array_equal(jax.dlpack.from_dlpack(tensor), array, strict=True)


def test_host_memory_is_shared_only_on_request():
    memory = np.zeros(64, np.float64)
    aligned = memory[-memory.ctypes.data % 64 // 8 :][:4]
    copied, shared = ua.from_dlpack(aligned), ua.from_dlpack(aligned, copy=False)
    assert shared.jax().unsafe_buffer_pointer() == aligned.ctypes.data and shared.dtype == ua.float64
    aligned[0] = 1
    assert copied.tolist() == [0] * 4
    with pytest.raises(BufferError, match="row-major"):
        ua.from_dlpack(aligned.reshape(2, 2).T, copy=False)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_pytorch_round_trip(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not (torch.cuda.is_available() and jax.default_backend() == "gpu"):
        pytest.skip("needs a GPU that both libraries see")
    for dtype in ("float64", "int64", "bfloat16", "bool", "complex64"):
        source = torch.arange(6, device=device).reshape(2, 3).to(getattr(torch, dtype)).T
        x, expected = ua.from_dlpack(source), source.clone()
        source.zero_()
        assert x.dtype.name == dtype and torch.equal(torch.from_dlpack(x), expected)


def test_devices_and_refusals():
    moved = ua.from_dlpack(np.ones(2), device="cpu:1")
    assert lives_on(moved, 1) and np.from_dlpack(moved).tolist() == [1, 1]
    with pytest.raises(TypeError, match="__dlpack__"):
        ua.from_dlpack([1.0])
    with pytest.raises(BufferError, match="one real device"):
        ua.distributed.shard(np.ones(4), devices=CPU).__dlpack__()
    with ua.GradientTape() as tape, pytest.raises(RuntimeError, match="cut its gradient"):
        tape.watch(moved)
        np.from_dlpack(moved)

"""The public names. A name that has been released stays: add to these lists, and never take from them."""

import importlib

import pytest

import unified_api as ua

SURFACE = {
    "unified_api": """
        AbstractContext AbstractFunction AbstractOperation AbstractTensorHandle CheckpointReader CustomDevice
        ForwardAccumulator GradientTape ImmediateContext LoggingDevice Optimizer ParallelDevice Tensor TensorSpec
        TracingContext UnconnectedGradients Variable __array_api_version__ __array_namespace_info__ abs absolute acos
        acosh add all allclose any arange arccos arccosh arcsin arcsinh arctan arctan2 arctanh argmax argmin argsort
        asarray asin asinh assign astype atan atan2 atanh autocast bfloat16 bincount bitwise_and bitwise_invert
        bitwise_left_shift bitwise_not bitwise_or bitwise_right_shift bitwise_xor bool broadcast_arrays
        broadcast_shapes broadcast_to can_cast ceil check_gradients clear_caches clip complex128 complex64 concat
        concatenate cond conj conjugate copysign cos cosh count_nonzero cumprod cumsum cumulative_prod cumulative_sum
        current_context custom_gradient default_dtype device diag diff distributed divide divide_no_nan dot e einsum
        empty empty_like equal errors exp expand_dims expm expm1 eye fft finfo flip float16 float32 float64 floor
        floor_divide from_dlpack from_jax from_numpy
        full full_like function grad grad_pass_through greater greater_equal hessian
        hypot iinfo imag implicit_root
        inf infer_shapes int16 int32 int64 int8 invert isdtype isfinite isin isinf isnan jacfwd
        jacobian jacrev jvp left_shift less less_equal linalg linspace list_devices log log10 log1p log2 logaddexp
        logical_and logical_not logical_or logical_xor matmul matmul_precision matrix_transpose max maximum mean
        meshgrid min minimum mod moveaxis multiply nan nan_to_num negative newaxis nextafter nn nonzero not_equal ones
        ones_like outer pad permute_dims pi positive pow power print prod profile random real reciprocal recompute_grad
        register_custom_device register_op remainder repeat reshape restore_checkpoint result_type right_shift roll
        round rsqrt run_functions_eagerly save_checkpoint scan searchsorted segment_max segment_sum sign signbit sin
        sinh solve_triangular sort sparse_hessian sparse_jacobian
        special split sqrt square squeeze stack stats std stop_gradient stop_recording
        subtract sum swapaxes take take_along_axis tan tanh tensordot testing tile to_device to_jax top_k transpose
        tril triu true_divide trunc uint16 uint32 uint64 uint8 unique_all unique_counts unique_inverse unique_values
        unstack unwrap use_context value_and_grad var variables vecdot vjp vmap where while_loop zeros zeros_like
    """,
    "unified_api.distributed": """
        initialize process_count process_index replicate shard shutdown
    """,
    "unified_api.errors": """
        AlreadyExistsError DataLossError Error FailedPreconditionError GradientWarning InvalidArgumentError
        NotFoundError OutOfRangeError RetracingWarning UnimplementedError
    """,
    "unified_api.fft": """
        fft fftfreq fftn fftshift hfft ifft ifftn ifftshift ihfft irfft irfftn rfft rfftfreq rfftn
    """,
    "unified_api.linalg": """
        cho_solve cholesky cross det diagonal eig eigh eigvals eigvalsh expm inv logm lstsq matmul matrix_function
        matrix_norm matrix_power matrix_rank matrix_transpose norm outer pinv polar qr slogdet solve solve_triangular
        sqrtm svd svdvals tensordot trace vecdot vector_norm
    """,
    "unified_api.nn": """
        avg_pool batch_norm bias_add celu conv conv_transpose dot_product_attention dropout elu embedding_lookup gelu
        glu group_norm hard_sigmoid hard_silu hard_swish hard_tanh identity layer_norm leaky_relu log1mexp log_sigmoid
        log_softmax logmeanexp logsumexp max_pool mish one_hot relu relu6 resize rms_norm selu sigmoid
        sigmoid_cross_entropy_with_logits silu soft_sign softmax softmax_cross_entropy_with_logits softplus sparse_plus
        sparse_sigmoid sparse_softmax_cross_entropy_with_logits squareplus standardize swish tanh
    """,
    "unified_api.random": """
        Generator bernoulli beta categorical choice default_generator dirichlet exponential gamma key
        multivariate_normal normal permutation poisson randint seed truncated_normal uniform
    """,
    "unified_api.special": """
        digamma entr erf erfc erfinv expit gammaln log_ndtr logit logsumexp ndtr xlogy
    """,
    "unified_api.testing": """
        build_grad_model check_tensor_value numerical_gradient run_model
    """,
    "unified_api.tape": """
        ForwardOperation GradientRegistry Tape TapeContext TapeOperation default_registry
    """,
}
MEMBERS = {
    "CheckpointReader": """
        close debug_string get_tensor get_variable_to_dtype_map get_variable_to_shape_map has_tensor
    """,
    "ForwardAccumulator": """
        jvp
    """,
    "GradientTape": """
        batch_jacobian explain gradient jacobian reset stop_recording watch watched_variables
    """,
    "Optimizer": """
        apply_gradients loss_scale scale_loss state
    """,
    "Tensor": """
        T all any argmax argmin argsort astype at clip conj conjugate copy cumprod cumsum device diagonal dot dtype
        flat flatten handle imag item itemsize jax mT max mean min nbytes ndim nonzero numpy prod ravel real repeat
        reshape round shape size squeeze std sum swapaxes take to_device tolist trace transpose var
    """,
    "Variable": """
        assign assign_add assign_sub name read_value ref trainable value
    """,
}


@pytest.mark.parametrize("name", SURFACE)
def test_modules_offer_exactly_these_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == SURFACE[name].split()
    assert [public for public in module.__all__ if not hasattr(module, public)] == []


@pytest.mark.parametrize("name", MEMBERS)
def test_classes_offer_exactly_these_members(name):
    kind = getattr(ua, name)
    own = set(dir(kind)) - set(dir(kind.__base__))
    assert sorted(member for member in own if not member.startswith("_")) == MEMBERS[name].split()


def test_public_functions_and_classes_say_what_they_do():
    values = {name: getattr(ua, name) for name in ua.__all__}
    assert [name for name, value in values.items() if callable(value) and not value.__doc__] == []

"""Building blocks of neural networks. Images are channels-last, and kernels are `(*window, in, out)`."""

from unified_api.ops.nn.activations import (
    bias_add,
    celu,
    elu,
    gelu,
    glu,
    hard_sigmoid,
    hard_silu,
    hard_swish,
    hard_tanh,
    identity,
    leaky_relu,
    log1mexp,
    log_sigmoid,
    mish,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    soft_sign,
    softplus,
    sparse_plus,
    sparse_sigmoid,
    squareplus,
    swish,
)
from unified_api.ops.nn.attention import dot_product_attention
from unified_api.ops.nn.convolution import conv, conv_transpose
from unified_api.ops.nn.layers import dropout, embedding_lookup, one_hot
from unified_api.ops.nn.normalization import batch_norm, group_norm, layer_norm, rms_norm, standardize
from unified_api.ops.nn.pooling import avg_pool, max_pool
from unified_api.ops.nn.resize import resize
from unified_api.ops.nn.softmax import (
    log_softmax,
    logmeanexp,
    logsumexp,
    sigmoid_cross_entropy_with_logits,
    softmax,
    softmax_cross_entropy_with_logits,
    sparse_softmax_cross_entropy_with_logits,
)
from unified_api.ops.transcendental import tanh

__all__ = [
    "avg_pool", "batch_norm", "bias_add", "celu", "conv", "conv_transpose", "dot_product_attention", "dropout", "elu",
    "embedding_lookup", "gelu", "glu", "group_norm", "hard_sigmoid", "hard_silu", "hard_swish", "hard_tanh", "identity",
    "layer_norm", "leaky_relu", "log1mexp", "log_sigmoid", "log_softmax", "logmeanexp", "logsumexp", "max_pool", "mish",
    "one_hot", "relu", "relu6", "resize", "rms_norm", "selu", "sigmoid", "sigmoid_cross_entropy_with_logits", "silu",
    "soft_sign", "softmax", "softmax_cross_entropy_with_logits", "softplus", "sparse_plus", "sparse_sigmoid",
    "sparse_softmax_cross_entropy_with_logits", "squareplus", "standardize", "swish", "tanh",
]  # fmt: skip

"""The pretrained DistilGPT2, in this library's ops. Needs the `models` extra; finetune_gpt2.py trains it."""

from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import unified_api as ua

REPOSITORY = "distilbert/distilgpt2"
LAYERS, HEADS, MOST_TOKENS = 6, 12, 1024


def download():
    """The published parameters. The file also holds each layer's causal mask, which is left out."""
    arrays = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    return {name.removeprefix("transformer."): x for name, x in arrays.items() if not name.endswith(".attn.bias")}


def load():
    """The weights, as a dict of variables."""
    return ua.variables(download())


def load_tokenizer():
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    # From version 1.0 of tokenizers, only a compiled tokenizer encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def attend_causally(layer, query, key, value):
    return ua.nn.dot_product_attention(query, key, value, is_causal=True)


def hidden_states(weights, tokens, dropout=None, positions=None, attend=attend_causally):
    """The last layer's output for tokens of shape `(batch, length)`. `dropout` is a rate, for training.

    Tokens that continue a text need their `positions`, and an `attend` that knows of the earlier ones.
    """

    def dense(x, name):
        # Under autocast this keeps the product's 16 bits, where `+` would widen it.
        return ua.nn.bias_add(x @ weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(x, name):
        return ua.nn.layer_norm(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def drop(x):
        return x if dropout is None else ua.nn.dropout(x, dropout)

    batch, length = tokens.shape
    places = weights["wpe.weight"][slice(length) if positions is None else positions]
    x = drop(ua.nn.embedding_lookup(weights["wte.weight"], tokens) + places)
    for layer in (f"h.{number}" for number in range(LAYERS)):
        projected = dense(norm(x, f"{layer}.ln_1"), f"{layer}.attn.c_attn")
        query, key, value = ua.unstack(ua.reshape(projected, (batch, length, 3, HEADS, -1)), axis=2)
        attended = attend(layer, query, key, value)
        x += drop(dense(ua.reshape(attended, x.shape), f"{layer}.attn.c_proj"))
        x += drop(dense(ua.nn.gelu(dense(norm(x, f"{layer}.ln_2"), f"{layer}.mlp.c_fc")), f"{layer}.mlp.c_proj"))
    return norm(x, "ln_f")


def logits(weights, tokens, dropout=None):
    """For each position, the logits of the next token."""
    return hidden_states(weights, tokens, dropout) @ weights["wte.weight"].T


def loss(weights, tokens, dropout=None, label_smoothing=0.0):
    """The mean cross entropy of each token but the first, given those before it."""
    predictions = logits(weights, tokens[:, :-1], dropout)
    losses = ua.nn.sparse_softmax_cross_entropy_with_logits(
        logits=predictions, labels=tokens[:, 1:], label_smoothing=label_smoothing
    )
    return ua.mean(losses)


def empty_cache(weights, length):
    """For each layer, room for the keys and the values of `length` tokens."""
    shape = (1, length, HEADS, weights["wte.weight"].shape[1] // HEADS)
    return {f"h.{number}": (ua.zeros(shape), ua.zeros(shape)) for number in range(LAYERS)}


@ua.function
def next_logits(weights, cache, tokens, start):
    """The logits of what follows `tokens`, which stand from position `start` on; and the cache with them added."""
    positions, filled = start + ua.arange(len(tokens)), {}

    def attend(layer, query, *new):
        keys, values = filled[layer] = tuple(
            old.at[:, positions].set(x.astype(old.dtype)) for old, x in zip(cache[layer], new, strict=True)
        )
        return ua.nn.dot_product_attention(query, keys, values, mask=ua.arange(keys.shape[1]) <= positions[:, None])

    last = hidden_states(weights, tokens[None], positions=positions, attend=attend)[0, -1]
    return weights["wte.weight"] @ last, filled


def sample(weights, prompt, count, generator, temperature=0.7):
    """The list of tokens `prompt`, and `count` more that the model draws."""
    # The cache has one shape throughout, so there are two compilations: for the prompt, and for one token.
    tokens, cache, known = list(prompt), empty_cache(weights, len(prompt) + count), 0
    for _ in range(count):
        scores, cache = next_logits(weights, cache, ua.asarray(tokens[known:]), ua.asarray(known))
        known = len(tokens)
        tokens.append(generator.categorical(scores / temperature).item())
    return tokens

"""The pretrained models against references in plain JAX, and the fine-tuning example's reading of text."""

import importlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import unified_api as ua
from tests.support import on_backend

STORY = (
    "The keeper of the café on the quay wrote down what each visitor said.\n"
    "“It’s a naïve habit,” she told Zoë, “but the sea forgets, and I would rather not.”\n"  # noqa: RUF001
    "By winter she had filled nine books, and the price of coffee had gone up to £3."
)
RUSSIAN = "Хозяйка кафе на набережной записывала всё, что говорил каждый гость.\nЗимой она заполнила девять книг."  # noqa: RUF001
JAPANESE = "港の喫茶店の主人は、客の言ったことをすべて書き留めていました。\n冬までに九冊の本がいっぱいになりました。"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    return importlib.import_module


def downloaded(fetch):
    from huggingface_hub.errors import HfHubHTTPError

    try:
        return fetch()
    except (OSError, HfHubHTTPError) as error:
        pytest.skip(f"the model cannot be downloaded: {error}")


def assert_agree(found, expected, tolerance=1e-3):
    for name, tensor in found.items():
        wanted = np.asarray(expected[name])
        assert tensor.shape == wanted.shape, name
        assert np.abs(tensor - wanted).max() <= tolerance * np.abs(wanted).max(), name


def resnet_reference(p, x):
    """Channels first, on the arrays as they are published."""

    def conv_norm(x, conv, norm, stride):
        w = p[f"{conv}.weight"]
        x = lax.conv_general_dilated(x, w, (stride, stride), [(w.shape[-1] // 2,) * 2] * 2)
        a, b, mean, var = (p[f"{norm}.{k}"][:, None, None] for k in ("weight", "bias", "running_mean", "running_var"))
        return (x - mean) / jnp.sqrt(var + 1e-5) * a + b

    x = jax.nn.relu(conv_norm(x.transpose(0, 3, 1, 2), "conv1", "bn1", 2))
    x = lax.reduce_window(x, -np.inf, lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0), (0, 0), (1, 1), (1, 1)])
    for at in (f"layer{layer}.{block}" for layer in "1234" for block in "01"):
        stride = 2 if at in ("layer2.0", "layer3.0", "layer4.0") else 1
        y = conv_norm(jax.nn.relu(conv_norm(x, f"{at}.conv1", f"{at}.bn1", stride)), f"{at}.conv2", f"{at}.bn2", 1)
        x = jax.nn.relu(y + (x if stride == 1 else conv_norm(x, f"{at}.downsample.0", f"{at}.downsample.1", 2)))
    return x.mean((2, 3)) @ p["fc.weight"].T + p["fc.bias"]


@pytest.mark.model
def test_resnet(example):
    """Gradients are compared in float64: in float32, rounding decides a few ReLUs, in JAX as here."""
    from sklearn.datasets import load_sample_image

    resnet = example("resnet")
    published = {name: x.astype(np.float64) for name, x in downloaded(resnet.download).items() if x.dtype.kind == "f"}
    narrow, photograph = resnet.load(), resnet.preprocess(load_sample_image("flower.jpg"))
    images = photograph.numpy().astype(np.float64)
    weights = {name: ua.Variable(x.astype(ua.float64), trainable=x.trainable) for name, x in narrow.items()}
    trainable = {name: x for name, x in weights.items() if x.trainable}

    def step(images):
        with ua.GradientTape() as tape:
            tape.watch(images)
            logits = resnet.logits(weights, images)
            loss = ua.nn.sparse_softmax_cross_entropy_with_logits(labels=[0], logits=logits)
        return {"logits": logits, **tape.gradient(loss, {**trainable, "images": images})}

    def reference(p):
        logits = resnet_reference(p, p["images"])
        return -jax.nn.log_softmax(logits)[0, 0], logits

    with jax.enable_x64(True):
        gradients, logits = jax.device_get(jax.jit(jax.grad(reference, has_aux=True))({**published, "images": images}))
    expected = {name: g if name == "images" else resnet.channels_last(g) for name, g in gradients.items()}
    expected["logits"] = logits
    assert_agree({"logits": resnet.logits(narrow, photograph).numpy()}, expected)
    for mode in ("fused", "traced"):
        assert_agree(on_backend(mode, step)(ua.asarray(images)), expected, tolerance=1e-9)


def gpt2_reference(p, tokens):
    def dense(x, name):
        return x @ p[f"{name}.weight"] + p[f"{name}.bias"]

    def norm(x, name):
        x = x - x.mean(-1, keepdims=True)
        return x / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * p[f"{name}.weight"] + p[f"{name}.bias"]

    count = len(tokens)
    x = p["wte.weight"][tokens] + p["wpe.weight"][:count]
    for at in (f"h.{layer}" for layer in range(6)):
        q, k, v = (y.reshape(count, 12, 64) for y in jnp.split(dense(norm(x, f"{at}.ln_1"), f"{at}.attn.c_attn"), 3, 1))
        scores = jnp.where(np.tri(count, dtype=bool), jnp.einsum("qhd,khd->hqk", q, k) / 8, -1e9)
        x += dense(jnp.einsum("hqk,khd->qhd", jax.nn.softmax(scores), v).reshape(count, -1), f"{at}.attn.c_proj")
        x += dense(jax.nn.gelu(dense(norm(x, f"{at}.ln_2"), f"{at}.mlp.c_fc")), f"{at}.mlp.c_proj")
    return norm(x, "ln_f") @ p["wte.weight"].T


@pytest.mark.model
def test_gpt2(example):
    gpt2 = example("gpt2")
    published = downloaded(gpt2.download)
    tokens = np.array(downloaded(gpt2.load_tokenizer).encode(STORY).ids[:17], np.int32)
    weights = ua.variables(published)

    def step(tokens):
        with ua.GradientTape() as tape:
            loss = gpt2.loss(weights, tokens)
        return {"logits": gpt2.logits(weights, tokens[:, :-1])[0], **tape.gradient(loss, weights)}

    def reference(p):
        logits = gpt2_reference(p, tokens[:-1])
        return -jax.nn.log_softmax(logits)[np.arange(16), tokens[1:]].mean(), logits

    gradients, logits = jax.jit(jax.grad(reference, has_aux=True))(published)
    for mode in ("fused", "traced"):
        assert_agree(on_backend(mode, step)(tokens[None]), {"logits": logits, **gradients})


def tiny_gpt2(gpt2, monkeypatch):
    """Random weights of one layer, with 20 words."""
    monkeypatch.setattr(gpt2, "LAYERS", 1)
    rng, width = np.random.default_rng(0), 24
    shapes = {"h.0.ln_1": (width,), "h.0.ln_2": (width,), "ln_f": (width,), "wte": (20, width), "wpe": (16, width)}
    shapes |= {"h.0.attn.c_attn": (width, 3 * width), "h.0.attn.c_proj": (width, width)}
    shapes |= {"h.0.mlp.c_fc": (width, 8), "h.0.mlp.c_proj": (8, width)}
    arrays = {f"{name}.weight": rng.normal(size=shape) / 2 for name, shape in shapes.items()}
    arrays |= {f"{name}.bias": rng.normal(size=shape[-1]) / 4 for name, shape in shapes.items() if name[0] != "w"}
    return ua.variables({name: x.astype(np.float32) for name, x in arrays.items()})


def test_sampling_with_the_cache_draws_what_the_whole_model_would(example, monkeypatch):
    gpt2 = example("gpt2")
    weights, tokens, generator = tiny_gpt2(gpt2, monkeypatch), [3, 1, 4], ua.random.Generator(0)
    for _ in range(9):
        tokens.append(generator.categorical(gpt2.logits(weights, np.array([tokens]))[0, -1] / 0.7).item())
    assert gpt2.sample(weights, tokens[:3], 9, ua.random.Generator(0)) == tokens and len(set(tokens)) > 3


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_training_in_mixed_precision_follows_float32(example, monkeypatch, precision):
    script = example("finetune_gpt2")
    options = {"steps": 40, "batch_size": 2, "length": 8, "learning_rate": 2e-2, "seed": 0, "label_smoothing": 0.1}
    mixed, plain = (
        script.train(tiny_gpt2(script.gpt2, monkeypatch), np.arange(40) % 5, precision=name, **options)
        for name in (precision, "float32")
    )
    assert mixed[0] != plain[0] and mixed[0] == pytest.approx(plain[0], rel=0.02)
    assert mixed[-1] < mixed[0] / 3 and mixed[-1] == pytest.approx(plain[-1], rel=0.2)


@pytest.mark.model
def test_fine_tuning_lowers_the_loss(example, tmp_path, capsys):
    downloaded(example("gpt2").load_tokenizer), downloaded(example("gpt2").download)
    path, main = tmp_path / "story.txt", example("finetune_gpt2").main
    path.write_text("Too few words.")
    with pytest.raises(SystemExit, match="too short"):
        main([str(path)])
    path.write_bytes(STORY.encode("utf-16"))
    main([str(path), "--steps", "3", "--batch-size", "1", "--sample-length", "4"])
    output = capsys.readouterr().out
    assert "Before:\nThe keeper" in output and "After:\nThe keeper" in output
    words = output.partition("Loss: ")[2].split()
    assert float(words[5]) < float(words[0]) - 0.3


@pytest.mark.parametrize(
    ("text", "encoding", "line_end"),
    [
        *[(STORY, encoding, "\r\n") for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")],
        (STORY, "utf-8", "\r"),
        (STORY.encode("ascii", "ignore").decode(), "utf-16-le", "\n"),
        (RUSSIAN, "cp1251", "\n"),
        (JAPANESE, "shift_jis", "\n"),
        pytest.param("A plain line.\n" * 15_000 + STORY, "utf-8", "\n", id="accents only at the end"),
    ],
    ids=lambda value: ascii(value[:9]),
)
def test_text_is_read_in_any_common_form(example, tmp_path, text, encoding, line_end):
    (tmp_path / "text").write_bytes(text.replace("\n", line_end).encode(encoding))
    assert example("finetune_gpt2").read_text(tmp_path / "text") == text


def test_only_a_guess_is_announced(example, tmp_path, capsys):
    read_text, path = example("finetune_gpt2").read_text, tmp_path / "text"
    for encoding, named, is_guess in [("utf-8", None, False), ("cp1252", "cp1252", False), ("cp1252", None, True)]:
        path.write_bytes(STORY.encode(encoding))
        assert read_text(path, named) == STORY
        assert ("1252; if that is wrong" in capsys.readouterr().err) == is_guess


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        (b"", None, "is empty"),
        (b"\xef\xbb\xbf \r\n", None, "is empty"),
        (np.random.default_rng(0).bytes(2000), None, "plain text"),
        (np.arange(100, dtype=np.int32).tobytes(), None, "plain text"),
        (b"%PDF-1.4\n1 0 obj", None, "plain text"),
        (b"caf\xe9", "utf-8", "not valid utf-8"),
        (b"text", "klingon", "not a text encoding"),
    ],
    ids=range(7),
)
def test_what_is_not_text_is_refused(example, tmp_path, data, encoding, message):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        example("finetune_gpt2").read_text(tmp_path / "text", encoding)

"""Fine-tunes DistilGPT2 on a text file, and prints a sample before and after. Needs the `models` extra.

python examples/finetune_gpt2.py book.txt
"""

import argparse
import math
import re
import sys
import unicodedata
from pathlib import Path

import chardet
import gpt2
import numpy as np
import optax
from tqdm import trange

import unified_api as ua

FEWEST_TOKENS = 16
PROMPT_TOKENS = 8
PRECISIONS = {"float32": None, "bfloat16": ua.bfloat16, "float16": ua.float16}
# Their bytes leave no doubt, so they are not worth a message.
UNMISTAKABLE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32")
# Byte-order marks where files were joined, and a terminal's colours.
INVISIBLE = re.compile("\ufeff|\x1b\\[[0-9;]*m")
CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0e-\x1f]")


class UnusableTextError(ValueError):
    """The file is not text that a model can be trained on."""


def read_text(path, encoding=None):
    """The file's text, with composed accents and "\\n" for every line end."""
    data = Path(path).read_bytes()
    not_text = UnusableTextError(
        f"{path} does not look like plain text. Export it as text; if it is text, name its --encoding."
    )
    named, encoding = encoding, encoding or chardet.detect(data, max_bytes=len(data) + 1)["encoding"]
    if encoding is None:
        raise not_text
    try:
        text = data.decode(encoding)
    except LookupError:
        raise UnusableTextError(f"{encoding!r} is not a text encoding; try utf-8, utf-16 or cp1252.") from None
    except UnicodeError as error:
        raise UnusableTextError(f"{path} is not valid {encoding} ({error}); name its --encoding.") from None
    # Some programs end a file with padding, or with Ctrl-Z.
    text, controls = CONTROL_CHARACTERS.subn("", INVISIBLE.sub("", text.rstrip("\0\x1a")))
    if controls > 0.02 * len(text):
        raise not_text
    if not text.strip():
        raise UnusableTextError(f"{path} is empty; name a file with text in it.")
    if not named and encoding.lower() not in UNMISTAKABLE:
        print(f"Reading {path} as {encoding}; if that is wrong, name its --encoding.", file=sys.stderr)
    return unicodedata.normalize("NFC", re.sub("\r*\n|[\r\x85\u2028\u2029]", "\n", text)).strip()


def tokenize(tokenizer, text):
    tokens = np.array(tokenizer.encode(text).ids, np.int32)
    if len(tokens) < FEWEST_TOKENS:
        raise UnusableTextError(
            f"the text is too short to learn from: it has {len(tokens)} tokens, and needs at least {FEWEST_TOKENS}."
        )
    return tokens


def train(weights, tokens, *, steps, batch_size, length, learning_rate, seed, precision="float32", label_smoothing=0.0):
    """Trains on random passages of `length` tokens, and returns the loss of each step."""
    schedule = optax.cosine_decay_schedule(learning_rate, steps, alpha=0.1)
    transform = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule))
    # bfloat16 has the range of float32. In float16, small gradients would be lost.
    optimizer = ua.Optimizer(transform, weights, loss_scale="dynamic" if precision == "float16" else None)

    @ua.function
    def step(batch):
        with ua.GradientTape() as tape, ua.autocast(PRECISIONS[precision]):
            loss = gpt2.loss(weights, batch, dropout=0.1, label_smoothing=label_smoothing)
            scaled = optimizer.scale_loss(loss)
        optimizer.apply_gradients(tape.gradient(scaled, weights))
        return loss

    passages = np.lib.stride_tricks.sliding_window_view(tokens, min(length + 1, len(tokens)))
    picker, losses = np.random.default_rng(seed), []
    ua.random.seed(seed)
    for _ in (progress := trange(steps, desc="Training", unit="step")):
        losses.append(step(passages[picker.integers(len(passages), size=batch_size)]).item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}", refresh=False)
    return losses


def parse_arguments(arguments):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path, help="a plain text file")
    parser.add_argument("--encoding", help="the file's encoding (default: detected)")
    parser.add_argument("--steps", type=int, default=50, help="training steps (default: %(default)s)")
    parser.add_argument("--batch-size", type=int, default=2, help="passages in a step (default: %(default)s)")
    parser.add_argument("--length", type=int, default=64, help="tokens in a passage (default: %(default)s)")
    parser.add_argument("--learning-rate", type=float, default=1e-4, help="at the start (default: %(default)s)")
    parser.add_argument("--precision", choices=PRECISIONS, default="float32", help="of products (default: %(default)s)")
    parser.add_argument("--label-smoothing", type=float, default=0.0, help="from 0 to 1 (default: %(default)s)")
    parser.add_argument("--prompt", help="how the samples begin (default: as the text does)")
    parser.add_argument("--sample-length", type=int, default=40, help="tokens to draw (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0, help="of passages, dropout and samples (default: %(default)s)")
    parser.add_argument("--save", help="where to write a checkpoint of the tuned weights")
    options = parser.parse_args(arguments)
    for name in ("steps", "batch_size", "length", "learning_rate", "sample_length"):
        if not 0 < getattr(options, name) < math.inf:
            parser.error(f"--{name.replace('_', '-')} must be positive")
    if options.length > gpt2.MOST_TOKENS or options.sample_length >= gpt2.MOST_TOKENS:
        parser.error(f"the model sees {gpt2.MOST_TOKENS} tokens at most; lower --length or --sample-length")
    if not 0 <= options.label_smoothing <= 1:
        parser.error("--label-smoothing must be from 0 to 1")
    if not 0 <= options.seed < 2**64:
        parser.error("--seed must be from 0 to 2**64 - 1")
    return options


def main(arguments=None):
    options = parse_arguments(arguments)
    try:
        text = read_text(options.text, options.encoding)
        tokenizer = gpt2.load_tokenizer()
        tokens = tokenize(tokenizer, text)
        weights = gpt2.load()
    except (OSError, UnusableTextError) as error:
        sys.exit(f"error: {error}")
    print(f"{options.text}: {len(text):,} characters, {len(tokens):,} tokens")
    prompt = tokenizer.encode(options.prompt).ids if options.prompt else tokens[:PROMPT_TOKENS].tolist()
    prompt = prompt[options.sample_length - gpt2.MOST_TOKENS :]
    generator = ua.random.Generator()

    def show_sample(title):
        generator.seed(options.seed)
        sample = tokenizer.decode(gpt2.sample(weights, prompt, options.sample_length, generator))
        # A terminal may not have every character that the model can write.
        encoding = sys.stdout.encoding or "utf-8"
        print(f"\n{title}:\n{sample.encode(encoding, 'replace').decode(encoding)}\n", flush=True)

    show_sample("Before")
    names = ("steps", "batch_size", "length", "learning_rate", "seed", "precision", "label_smoothing")
    losses = train(weights, tokens, **{name: getattr(options, name) for name in names})
    print(f"Loss: {losses[0]:.3f} at the first step, {losses[-1]:.3f} at the last")
    if options.save:
        ua.save_checkpoint(options.save, weights)
    show_sample("After")


if __name__ == "__main__":
    main()

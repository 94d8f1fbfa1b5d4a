"""Continues a text with GPT-2. The decoding loop, its key/value cache and its early stop are one graph.

The weights come from the Hugging Face hub, or from a folder with the same three files.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from huggingface_hub import snapshot_download
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import oarlock as paddle
from oarlock import nn
from oarlock.nn import functional as F
from oarlock.static import InputSpec

MODEL = "distilbert/distilgpt2"
FILES = ["config.json", "model.safetensors", "tokenizer.json"]


class Attention(nn.Layer):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.c_attn, self.c_proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x, past):
        """`past` holds the keys and values of earlier tokens. It is None for the prompt."""
        batch, length, width = x.shape
        query, key, value = (
            self.c_attn(x).reshape([batch, length, 3, self.heads, width // self.heads]).unbind(2)
        )
        if past is not None:
            key, value = paddle.concat([past[0], key], axis=1), paddle.concat([past[1], value], axis=1)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=past is None)
        return self.c_proj(mixed.reshape([batch, length, width])), (key, value)


class FeedForward(nn.Layer):
    def __init__(self, width):
        super().__init__()
        self.c_fc, self.c_proj = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x):
        return self.c_proj(F.gelu(self.c_fc(x), approximate=True))


class Block(nn.Layer):
    def __init__(self, width, heads, epsilon):
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width, epsilon), Attention(width, heads)
        self.ln_2, self.mlp = nn.LayerNorm(width, epsilon), FeedForward(width)

    def forward(self, x, past):
        mixed, present = self.attn(self.ln_1(x), past)
        x = x + mixed
        return x + self.mlp(self.ln_2(x)), present


class GPT2(nn.Layer):
    """The sublayers are named as in the published checkpoints."""

    def __init__(self, config):
        super().__init__()
        width, epsilon = config["n_embd"], config["layer_norm_epsilon"]
        self.context, self.end_token = config["n_positions"], config["eos_token_id"]
        self.wte, self.wpe = nn.Embedding(config["vocab_size"], width), nn.Embedding(self.context, width)
        self.h = nn.LayerList([Block(width, config["n_head"], epsilon) for _ in range(config["n_layer"])])
        self.ln_f = nn.LayerNorm(width, epsilon)

    def forward(self, tokens, cache=None):
        """The scores for the token after `tokens`, and the cache. With a cache, pass one new token."""
        start = 0 if cache is None else cache[0][0].shape[1]
        x = self.wte(tokens) + self.wpe(paddle.arange(start, start + tokens.shape[1]))
        grown = []
        for at, block in enumerate(self.h):
            x, present = block(x, None if cache is None else cache[at])
            grown.append(present)
        return paddle.matmul(self.ln_f(x[:, -1]), self.wte.weight, transpose_y=True), grown

    @paddle.no_grad()
    def generate(self, prompt, most, stop):
        """The likeliest next token, again and again: `most` of them, or fewer if `stop` comes first."""
        scores, cache = self(prompt.unsqueeze(0))
        token = scores.argmax(axis=-1)
        tokens = [token]
        while len(tokens) < most:
            if token == stop:
                break
            scores, cache = self(token.unsqueeze(0), cache)
            token = scores.argmax(axis=-1)
            tokens.append(token)
        return paddle.concat(tokens)


def load(name):
    """The model and its tokenizer, from a folder or else from the hub."""
    folder = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FILES))
    model = GPT2(json.loads((folder / "config.json").read_text(encoding="utf-8")))
    stored = load_file(folder / "model.safetensors")
    weights = {key.removeprefix("transformer."): array for key, array in stored.items()}
    model.set_state_dict({key: weights[key] for key in model.state_dict()})
    model.eval()
    return model, Tokenizer.from_file(folder / "tokenizer.json").compile()


def captured(model):
    """One graph for every prompt, length and stop token."""
    specs = [InputSpec([None], "int64"), InputSpec([], "int64"), InputSpec([], "int64")]
    return paddle.jit.to_static(model.generate, input_spec=specs, full_graph=True)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The old boatman rowed out across the lake, and")
    parser.add_argument("--model", default=MODEL, help="a name on the hub, or a folder")
    parser.add_argument("--tokens", type=int, default=40, help="generate at most this many")
    parser.add_argument("--stop", help="stop after this token; by default, the end of the text")
    parser.add_argument("--eager", action="store_true", help="generate without to_static")
    options = parser.parse_args(argv)

    model, tokenizer = load(options.model)
    prompt = tokenizer.encode(options.prompt).ids
    stop = [model.end_token] if options.stop is None else tokenizer.encode(options.stop).ids
    if len(stop) != 1:
        parser.error(f"--stop must be one token, but {options.stop!r} is {len(stop)}")
    if not prompt or options.tokens < 1 or len(prompt) + options.tokens > model.context:
        parser.error(
            f"the prompt has {len(prompt)} tokens and --tokens is {options.tokens}; "
            f"each must be at least 1, and together at most {model.context}"
        )

    generate = model.generate if options.eager else captured(model)
    arguments = [paddle.to_tensor(value) for value in (prompt, options.tokens, stop[0])]
    generate(*arguments)  # compiles
    start = time.perf_counter()
    tokens = generate(*arguments).tolist()
    seconds = time.perf_counter() - start
    print(tokenizer.decode(prompt + tokens))
    print(f"{len(tokens)} tokens, {len(tokens) / seconds:.0f} a second", file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())

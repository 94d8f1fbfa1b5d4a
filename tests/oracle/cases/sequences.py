"""Embeddings, recurrent layers and attention."""

import functools

import paddle
import paddle.nn.functional as F
from paddle import nn

from oracle import Cases, array, frozen, normal

cases = Cases(rtol=1e-4, atol=2e-5)

# Embedding

IDS = array([[0, 3, 3], [4, 1, 3]], "int64")
cases.layers(
    {
        "embedding": lambda: nn.Embedding(5, 3),
        "embedding_padding": lambda: nn.Embedding(5, 3, padding_idx=-2),
        "embedding_max_norm": lambda: nn.Embedding(5, 3, max_norm=0.4, norm_type=1.0),
        "embedding_frequency": lambda: nn.Embedding(5, 3, scale_grad_by_freq=True),
    },
    IDS,
)
cases.add("embedding_one_id", F.embedding, array(1, "int32"), normal(3, 2))
cases.add(
    "embedding_high_id", F.embedding, IDS, normal(4, 2), raises=ValueError, match="0 and 3, but one is 4"
)
cases.add(
    "embedding_negative_id",
    F.embedding,
    array([-2], "int64"),
    normal(4, 2),
    raises=ValueError,
    match="one is -2",
)
cases.add("embedding_float_ids", F.embedding, normal(2), normal(4, 2), raises=TypeError, match="integers")
cases.add("embedding_bad_padding", F.embedding, IDS, normal(5, 2), 5, raises=ValueError, match="padding_idx")
cases.add("mask", F.sequence_mask, IDS)
cases.add("mask_of_length", F.sequence_mask, IDS, 2, "float32")

# Recurrences

CELLS = {
    "elman": lambda: nn.SimpleRNNCell(3, 4),
    "elman_relu": lambda: nn.SimpleRNNCell(3, 4, "relu", bias_ih_attr=False),
    "lstm": lambda: nn.LSTMCell(3, 4),
    "gru": lambda: nn.GRUCell(3, 4),
}
STEPS, LENGTHS = normal(2, 4, 3), array([4, 2], "int64")
for name, cell in CELLS.items():
    cases.build(f"{name}_cell", cell, normal(2, 3))
    cases.build(f"{name}_reversed", lambda c=cell: nn.RNN(c(), is_reverse=True), STEPS, None, LENGTHS)
cases.build("time_major", lambda: nn.RNN(nn.GRUCell(3, 4), time_major=True), STEPS, normal(4, 4))
cases.build("two_cells", lambda: nn.BiRNN(nn.GRUCell(3, 2), nn.SimpleRNNCell(3, 2)), STEPS, None, LENGTHS)
for name in ("SimpleRNN", "LSTM", "GRU"):
    kind = getattr(nn, name)
    states = [normal(4, 2, 2), normal(4, 2, 2)] if name == "LSTM" else normal(4, 2, 2)
    cases.build(name, lambda k=kind: k(3, 2), STEPS)
    deep = functools.partial(kind, 3, 2, 2, "bidirect")
    cases.build(f"{name}_states", deep, STEPS, states)
    cases.build(f"{name}_lengths", deep, STEPS, None, LENGTHS)
    # With both, Paddle's gradient of the backward direction disagrees with finite differences.
    cases.build(f"{name}_states_and_lengths", deep, STEPS, states, LENGTHS, grad=0)
    cases.build(
        f"{name}_time_major", lambda k=kind: k(3, 2, 2, time_major=True), normal(4, 2, 3), None, LENGTHS
    )
cases.build("SimpleRNN_relu", lambda: nn.SimpleRNN(3, 2, activation="relu"), STEPS, None, LENGTHS)
cases.build("LSTM_projected", lambda: nn.LSTM(3, 4, proj_size=2), STEPS, None, LENGTHS)
cases.build("GRU_bad_states", lambda: nn.GRU(3, 2), STEPS, normal(1, 3, 2), raises=ValueError, match="states")


class Accumulator(nn.RNNCellBase):
    """A cell with nested outputs and states, and an extra argument."""

    state_shape = ((3,), (3,))

    def forward(self, inputs, states, rate):
        total, product = states[0] * rate + inputs, states[1] + states[0] * inputs
        return [total, product], (total, product)


@cases.setup(STEPS, LENGTHS)
def custom_cell():
    rnn = nn.RNN(Accumulator())
    return (lambda x, lengths: rnn(x, sequence_length=lengths, rate=0.5)), rnn


# Attention

attend = F.scaled_dot_product_attention
ALLOWED = array([[True, False, True], [False, True, True]], "bool")
QKV = normal(2, 2, 4, 3), normal(2, 3, 4, 3), normal(2, 3, 4, 3)
cases.add("attention", attend, *QKV)
cases.add("attention_bool_mask", attend, *QKV, ALLOWED)
cases.add("attention_added_mask", attend, *QKV, frozen(normal(2, 1, 2, 3)))
cases.add("attention_causal", lambda *x: attend(*x, dropout_p=0.5, is_causal=True, training=False), *QKV)
cases.add("attention_scale", lambda *x: attend(*x, scale=0.3), *QKV)
cases.add("attention_grouped", attend, QKV[0], normal(2, 3, 2, 3), normal(2, 3, 2, 3))
cases.add("attention_unbatched", attend, normal(2, 2, 3), normal(3, 2, 3), normal(3, 2, 3))
cases.add("attention_bad_heads", attend, QKV[0], normal(2, 3, 3, 3), normal(2, 3, 3, 3), raises=ValueError)

TARGET, SOURCE = normal(2, 2, 4), normal(2, 3, 4)
cases.build("heads_self", lambda: nn.MultiHeadAttention(4, 2, bias_attr=False), SOURCE)
cases.build(
    "heads_masked",
    lambda: nn.MultiHeadAttention(4, 2, kdim=3, vdim=5, need_weights=True),
    TARGET,
    normal(2, 3, 3),
    normal(2, 3, 5),
    ALLOWED,
)
for before in (False, True):
    options = {"dropout": 0.0, "activation": "tanh" if before else "relu", "normalize_before": before}
    cases.build(
        f"encoder_{before}",
        lambda o=options: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 5, **o), 2, nn.LayerNorm(4)),
        SOURCE,
        frozen(normal(3, 3)),
    )
    cases.build(
        f"decoder_{before}",
        lambda o=options: nn.TransformerDecoderLayer(4, 2, 5, bias_attr=[False, True, False], **o),
        TARGET,
        SOURCE,
        None,
        ALLOWED,
    )


@cases.setup(SOURCE, TARGET)
def transformer():
    net = nn.Transformer(4, 2, 1, 1, 5, bias_attr=[False, True])
    net.eval()
    return (lambda src, tgt: net(src, tgt, tgt_mask=net.generate_square_subsequent_mask(2))), net


@cases.setup(SOURCE, TARGET, grad=0)
def decoding_step_by_step():
    net = nn.TransformerDecoder(nn.TransformerDecoderLayer(4, 2, 5, dropout=0.0), 2)

    def decode(memory, tgt):
        first, cache = net(tgt[:, :1], memory, cache=net.gen_cache(memory))
        return first, net(tgt[:, 1:], memory, cache=cache)

    return decode, net


@cases.setup(SOURCE, grad=0)
def encoding_with_cache():
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 5, dropout=0.0), 1)
    return (lambda x: net(x, cache=net(x, cache=net.gen_cache(x))[1])), net


cases.add(
    "heads_do_not_divide", lambda: paddle.nn.MultiHeadAttention(3, 2), raises=AssertionError, match="heads"
)

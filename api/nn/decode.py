"""Decoding a sequence step by step. The loop is plain Python, which capture turns into a graph loop."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock.eager import Tensor
from oarlock.eager.core.mode import static_tracer
from oarlock.eager.core.trees import leaves, map_leaves
from oarlock.eager.functions.creation import arange, full, get_default_dtype, zeros_like
from oarlock.eager.functions.math import where
from oarlock.eager.functions.structure import index_select

from .functional import gather_tree, log_softmax
from .layer.rnn import _stacked, _where_running

__all__ = ["BeamSearchDecoder", "Decoder", "dynamic_decode"]

Nest = Any  # tensors in lists, tuples and dicts
_NEVER = -1e9  # the score of what a beam may not choose


class Decoder:
    """What `dynamic_decode` drives. `finished` is a tensor of bools, with the batch on its first axis."""

    def initialize(self, inits: Nest) -> tuple[Nest, Nest, Tensor]:
        """The first inputs, the first states, and `finished`."""
        raise NotImplementedError(f"{type(self).__name__} does not define initialize")

    def step(
        self, time: Tensor, inputs: Nest, states: Nest, **kwargs: Any
    ) -> tuple[Nest, Nest, Nest, Tensor]:
        """This step's outputs, the next states, the next inputs, and `finished`."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def finalize(self, outputs: Nest, final_states: Nest, sequence_lengths: Tensor) -> tuple[Nest, Nest]:
        """The results, given the outputs of all steps with time first. By default they stay as they are."""
        return outputs, final_states

    @property
    def tracks_own_finished(self) -> bool:
        """Whether `step` keeps track of `finished` itself, and of the `lengths` in its states."""
        return False


class BeamSearchDecoder(Decoder):
    """Keeps the `beam_size` likeliest sequences for each member of the batch.

    `embedding_fn` makes the cell's inputs of tokens, and `output_fn` logits of its outputs.
    """

    class OutputWrapper(NamedTuple):
        scores: Tensor
        predicted_ids: Tensor
        parent_ids: Tensor

    class StateWrapper(NamedTuple):
        cell_states: Nest
        log_probs: Tensor
        finished: Tensor
        lengths: Tensor

    def __init__(
        self,
        cell: Callable[..., tuple[Nest, Nest]],
        start_token: int,
        end_token: int,
        beam_size: int,
        embedding_fn: Callable[[Tensor], Nest] | None = None,
        output_fn: Callable[[Nest], Tensor] | None = None,
    ) -> None:
        if beam_size < 1:
            raise ValueError(f"BeamSearchDecoder: beam_size must be positive, not {beam_size}")
        self.cell, self.embedding_fn, self.output_fn = cell, embedding_fn, output_fn
        self.start_token, self.end_token, self.beam_size = start_token, end_token, beam_size

    @staticmethod
    def tile_beam_merge_with_batch(x: Tensor, beam_size: int) -> Tensor:
        """Repeats each member of the batch `beam_size` times, as a cell's further arguments need."""
        return x.repeat_interleave(beam_size, 0)

    def _split_batch_beams(self, x: Tensor) -> Tensor:
        return x.unflatten(0, [x.shape[0] // self.beam_size, self.beam_size])

    def _embedded(self, tokens: Tensor) -> Nest:
        return tokens if self.embedding_fn is None else self.embedding_fn(tokens)

    def initialize(self, initial_cell_states: Nest) -> tuple[Nest, StateWrapper, Tensor]:
        """Each beam starts from its member's state. All but the first are ruled out, since they would repeat it."""
        model, size = leaves(initial_cell_states)[0], self.beam_size
        tile = lambda x: self._split_batch_beams(self.tile_beam_merge_with_batch(x, size))
        tokens = full([model.shape[0], size], self.start_token, "int64", device=model.place)
        scores, finished = zeros_like(tokens, get_default_dtype()), zeros_like(tokens, "bool")
        scores = scores.masked_fill(arange(size) > 0, _NEVER)
        states = self.StateWrapper(
            map_leaves(tile, initial_cell_states), scores, finished, zeros_like(tokens)
        )
        return self._embedded(tokens), states, finished

    def step(
        self, time: Tensor, inputs: Nest, states: StateWrapper, **kwargs: Any
    ) -> tuple[Nest, Nest, Nest, Tensor]:
        """Continues every beam with every token, and keeps the best. A finished beam repeats `end_token` for free."""
        merged = map_leaves(lambda x: x.flatten(0, 1), (inputs, states.cell_states))
        outputs, cell_states = map_leaves(self._split_batch_beams, self.cell(*merged, **kwargs))
        logits = outputs if self.output_fn is None else self.output_fn(outputs)
        batch, size, vocabulary = logits.shape
        if not 0 <= self.end_token < vocabulary:
            raise ValueError(
                f"BeamSearchDecoder: end_token {self.end_token} is not among {vocabulary} tokens"
            )
        gains = log_softmax(logits, dtype=states.log_probs.dtype)
        only_end = zeros_like(gains).masked_fill(arange(vocabulary) != self.end_token, _NEVER)
        totals = where(states.finished.unsqueeze(2), only_end, gains) + states.log_probs.unsqueeze(2)
        scores, choices = totals.flatten(1).topk(self.beam_size)
        parents, tokens = choices // vocabulary, choices % vocabulary
        rows = (parents + arange(batch).unsqueeze(1) * size).flatten()
        follow = lambda x: self._split_batch_beams(index_select(x.flatten(0, 1), rows))
        cell_states, finished, lengths = map_leaves(follow, (cell_states, states.finished, states.lengths))
        lengths, finished = lengths + (~finished).astype(lengths.dtype), finished | (tokens == self.end_token)
        states = self.StateWrapper(cell_states, scores, finished, lengths)
        return self.OutputWrapper(scores, tokens, parents), states, self._embedded(tokens), finished

    def finalize(
        self, outputs: OutputWrapper, final_states: Nest, sequence_lengths: Tensor
    ) -> tuple[Tensor, Nest]:
        """The tokens of each beam's whole sequence."""
        return gather_tree(outputs.predicted_ids, outputs.parent_ids), final_states

    @property
    def tracks_own_finished(self) -> bool:
        return True


def dynamic_decode(
    decoder: Decoder,
    inits: Nest = None,
    max_step_num: int | None = None,
    output_time_major: bool = False,
    impute_finished: bool = False,
    is_test: bool = False,
    return_length: bool = False,
    **kwargs: Any,
) -> tuple[Nest, ...]:
    """Steps until all sequences have finished, or as in Paddle for `max_step_num + 1` steps.

    Gives the outputs and the last states, and with `return_length` the lengths. For a decoder that does not track
    what has finished, `impute_finished` keeps the states from before the finishing step. `kwargs` go to `step`.
    """
    if static_tracer() is not None:
        raise NotImplementedError("dynamic_decode does not work in static mode; use jit.to_static")
    inputs, states, finished = decoder.initialize(inits)
    lengths, steps, time = zeros_like(finished, "int64"), [], 0
    while True:
        outputs, moved, inputs, done = decoder.step(full([1], time, "int64"), inputs, states, **kwargs)
        if decoder.tracks_own_finished:
            states, finished, lengths = moved, done, getattr(moved, "lengths", lengths)
        else:
            finished = finished | done
            lengths = lengths + (~finished).astype("int64")
            states = _where_running(~finished, moved, states) if impute_finished else moved
        steps.append(outputs)
        time += 1
        if finished.all() or (max_step_num is not None and time > max_step_num):
            break
    outputs = _stacked(steps, 0)
    try:
        outputs, states = decoder.finalize(outputs, states, lengths)
    except NotImplementedError:  # how a decoder that was written for Paddle declines
        pass
    if not output_time_major:
        outputs = map_leaves(lambda x: x.moveaxis(0, 1), outputs)
    return (outputs, states, lengths) if return_length else (outputs, states)

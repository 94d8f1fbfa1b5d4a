"""Copies a program node for node. The copy knows the original's tensors, so that either can be fetched."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Iterable, Mapping

from oarlock.runtime.ir import graph as ir
from oarlock.runtime.ir.builder import Builder

from ..transforms.cloning import Cloner
from .builder import ProgramBuilder
from .operations import Listing, Operation


class _Copier(Cloner):
    """Each value in `instead` is still made, but its uses get the other."""

    def __init__(self, target: ProgramBuilder, instead: Mapping[ir.Value, ir.Value]) -> None:
        super().__init__(Builder(target.graph))
        self.target, self.instead = target, instead
        self.copies: dict[ir.Node, ir.Node] = {}
        self.owners: dict[Operation, Operation] = {}

    def node(self, node: ir.Node) -> None:
        self.copies[node] = self.copy(node)
        for value in node.results:
            if value in self.instead:
                self.value_map[value] = self.value_map[self.instead[value]]

    def made(self, old: ir.Value) -> ir.Value:
        node = old.producer
        return (
            self.copies[node].results[node.results.index(old)]
            if node and node in self.copies
            else self.used(old)
        )

    def used(self, old: ir.Value) -> ir.Value:
        return self.values([old])[0]

    def all_made(self, old: Iterable[ir.Value]) -> set[ir.Value]:
        return set(map(self.made, old))

    def listing(self, old: Listing, new: Listing, for_test: bool) -> Listing:
        hidden = set(old.hidden)
        for operation in old.operations + old.hidden:
            twin = self.owners[operation] = copy.copy(operation)
            twin.builder, twin.listing = self.target, new
            twin.nodes = [self.copies[node] for node in operation.nodes]
            twin.inner = [self.listing(inner, Listing(), for_test) for inner in operation.inner]
            twin.arguments = self.values(operation.arguments)
            twin.attribute_operands = self.values(operation.attribute_operands)
            twin.outputs = operation.outputs and [value and self.made(value) for value in operation.outputs]
            is_hidden = (for_test and operation.is_training) or operation in hidden
            (new.hidden if is_hidden else new.operations).append(twin)
        return new


def copy_into(new: ProgramBuilder, old: ProgramBuilder, for_test: bool) -> None:
    """Fills an empty program. With `for_test`, dropout and batch norm act as in inference, and nothing is trained."""
    if len(old.log.listings) > 1:
        raise RuntimeError("a program cannot be cloned while one of its branches or loops is being built")
    copier = _Copier(new, old.for_test if for_test else {})
    with copier.builder.activated():
        copier.nodes(old.graph.nodes)
        copier.listing(old.log.listings[0], new.log.listings[0], for_test)
        made, used = copier.made, copier.used
        new.numbers = dataclasses.replace(old.numbers, varying=dict(old.numbers.varying))
        new.keys.lineage = old.keys.lineage + new.keys.lineage
        new.keys.variables = {key: v if v.startup else copy.copy(v) for key, v in old.keys.variables.items()}
        owners = {value: op for value, op in old.log.owners.items() if op in copier.owners}
        new.log.owners = {made(value): copier.owners[operation] for value, operation in owners.items()}
        new.keys.inherited = {first: used(key) for first, key in old.keys.inherited.items()}
        new.keys.inherited |= {key: used(key) for key in owners if key not in old.keys.variables}
        new.keys.current = {used(key): used(value) for key, value in old.keys.current.items()}
        new.keys.current = {key: value for key, value in new.keys.current.items() if key is not value}
        new.keys.names = {used(key): name for key, name in old.keys.names.items()}
        new.keys.stored = set(map(used, old.keys.stored))
        new.flags = old.flags.mapped(used)
        new.log.exposed = set(map(used, old.log.exposed))
        if for_test:
            new.log.unlisted = copier.all_made(old.for_test) | copier.all_made(
                old.log.unlisted - {*old.for_test.values()}
            )
        else:
            new.log.unlisted = copier.all_made(old.log.unlisted)
            new.for_test = {made(value): made(other) for value, other in old.for_test.items()}

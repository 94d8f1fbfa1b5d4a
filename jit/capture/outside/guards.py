"""The kinds of guard. A guard is one assumption about a call, as a record.

Both the test that every call runs and the words of `explain` are made from that record, so they cannot disagree.
"""

from __future__ import annotations

import abc
import enum
import itertools
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import NamedTuple

from oarlock.runtime.generated import listed

from ...wording import counted, instance_of, shown
from ..core.values import fingerprint
from .access import Access

Constant = Callable[[object], str]  # gives an expression for an object
Evaluate = Callable[[str], object]  # gives the value of an expression in the call that has failed a guard
_MOST_COMPARED_IN_PAIRS = 8


class Topic(enum.Enum):
    TENSOR = "Tensors"
    VALUE = "Values"
    MODE = "Modes and the form of the call"
    STRUCTURE = "Code, classes, identities and absent names"


class Demand(NamedTuple):
    """A guard in the user's words: `subject relation expected` must hold."""

    topic: Topic
    subject: str
    relation: str = ""
    expected: str = ""

    def __str__(self) -> str:
        return f"{self.subject} {self.relation} {self.expected}".strip()


class Guard(abc.ABC):
    @abc.abstractmethod
    def failing(self, constant: Constant) -> str:
        """An expression that is true in a call that breaks the assumption."""

    @abc.abstractmethod
    def demand(self) -> Demand: ...

    def failure(self, evaluate: Evaluate) -> str:
        """What is different in a call that breaks it."""
        return f"`{self.demand()}` no longer holds"


@dataclass
class _OnValue(Guard):
    """Compares one value with a constant."""

    subject: Access
    expected: object
    topic: Topic = Topic.VALUE

    def _demand(self, relation: str, expected: str) -> Demand:
        topic = Topic.STRUCTURE if self.subject.is_internal else self.topic
        return Demand(topic, self.subject.label, relation, expected)

    def failure(self, evaluate: Evaluate) -> str:
        was, now = self.demand().expected, shown(evaluate(self.subject.code))
        if now == was or was == _THE_SAME:
            return f"`{self.subject.label}` is now another object ({now})"
        return f"`{self.subject.label}` was {was}, and is now {now}"


_THE_SAME = "the same object"


class Equals(_OnValue):
    """For a value whose type is certain, such as a length or a shape."""

    def failing(self, constant: Constant) -> str:
        return f"{self.subject.code} != {constant(self.expected)}"

    def demand(self) -> Demand:
        return self._demand("==", shown(self.expected))


class HasValue(Equals):
    """The value cannot be told from this plain one: `1` is not `1.0`, nor is `0.0` `-0.0`."""

    def failing(self, constant: Constant) -> str:
        code, value = self.subject.code, self.expected
        if type(value) in (int, str) or (type(value) is float and abs(value) > 0):
            return f"type({code}) is not {type(value).__name__} or {code} != {constant(value)}"
        return f"{constant(fingerprint)}({code}) != {constant(fingerprint(value))}"


class Is(_OnValue):
    """The value is this very object."""

    def failing(self, constant: Constant) -> str:
        return f"{self.subject.code} is not {constant(self.expected)}"

    def demand(self) -> Demand:
        expected = shown(self.expected)
        is_telling = expected not in (self.subject.label, instance_of(type(self.expected)))
        return self._demand("is", expected if is_telling else _THE_SAME)


class Answers(Is):
    """For a test, such as `x._edge is None`, and the bool that it gives."""

    def failing(self, constant: Constant) -> str:
        return f"not ({self.subject.code})" if self.expected else self.subject.code


@dataclass
class HasType(_OnValue):
    expected: type

    def failing(self, constant: Constant) -> str:
        return f"type({self.subject.code}) is not {constant(self.expected)}"

    def demand(self) -> Demand:
        return self._demand("is", instance_of(self.expected))


@dataclass
class SameObject(Guard):
    """Two ways lead to one object."""

    subject: Access
    other: Access

    def failing(self, constant: Constant) -> str:
        return f"{self.subject.code} is not {self.other.code}"

    def demand(self) -> Demand:
        other = _THE_SAME if self.other.label == self.subject.label else self.other.label
        return Demand(Topic.STRUCTURE, self.subject.label, "is", other)

    def failure(self, evaluate: Evaluate) -> str:
        return f"`{self.subject.label}` is now another object ({shown(evaluate(self.subject.code))})"


@dataclass
class SameSize(Guard):
    """Two sizes may change, but only together."""

    subject: Access
    other: Access

    def failing(self, constant: Constant) -> str:
        return f"{self.subject.code} != {self.other.code}"

    def demand(self) -> Demand:
        return Demand(Topic.TENSOR, self.subject.label, "==", self.other.label)


@dataclass
class Distinct(Guard):
    """No two of these are one object."""

    objects: Sequence[Access]

    def failing(self, constant: Constant) -> str:
        codes = [access.code for access in self.objects]
        if len(codes) > _MOST_COMPARED_IN_PAIRS:
            return f"len({{*map(id, {listed(codes)})}}) != {len(codes)}"
        return " or ".join(f"{a} is {b}" for a, b in itertools.combinations(codes, 2))

    def demand(self) -> Demand:
        names = ", ".join(access.label for access in self.objects)
        return Demand(Topic.STRUCTURE, names, "are", "distinct objects")

    def failure(self, evaluate: Evaluate) -> str:
        seen: dict[int, Access] = {}
        for access in self.objects:
            if (first := seen.setdefault(id(evaluate(access.code)), access)) is not access:
                return f"`{first.label}` and `{access.label}` are now one object"
        return super().failure(evaluate)


@dataclass
class Absent(Guard):
    """A key, an attribute or a variable does not exist."""

    is_present: str  # an expression
    key: str
    holder: str

    def failing(self, constant: Constant) -> str:
        return self.is_present

    def demand(self) -> Demand:
        return Demand(Topic.STRUCTURE, self.key, "not in", self.holder)

    def failure(self, evaluate: Evaluate) -> str:
        return f"`{self.holder}` now has {self.key}"


@dataclass
class CallForm(Guard):
    """How many arguments go by position, and which go by name."""

    count: int
    keywords: list[str]

    def failing(self, constant: Constant) -> str:
        other_keywords = f"[*kwargs] != {constant(self.keywords)}" if self.keywords else "kwargs"
        return f"len(args) != {self.count} or {other_keywords}"

    def demand(self) -> Demand:
        keywords = f"the keywords {self.keywords}" if self.keywords else "no keywords"
        return Demand(
            Topic.MODE, "the call", "has", f"{counted(self.count, 'positional argument')} and {keywords}"
        )

    def failure(self, evaluate: Evaluate) -> str:
        if (count := evaluate("len(args)")) != self.count:
            return f"the positional arguments of the call were {self.count}, and are now {count}"
        return f"the keywords of the call were {shown(self.keywords)}, and are now {shown(evaluate('[*kwargs]'))}"


@dataclass
class Holds(Guard):
    """Any other assumption: an expression that must be true, and what that means."""

    test: str
    meaning: Demand
    otherwise: str | None = None

    def failing(self, constant: Constant) -> str:
        return f"not ({self.test})"

    def demand(self) -> Demand:
        return self.meaning

    def failure(self, evaluate: Evaluate) -> str:
        return self.otherwise or super().failure(evaluate)


@dataclass(kw_only=True)
class Unshared(Holds):
    """An assumption that is sure to hold if no two of `tensors` have one storage, and nothing is `exchanged`."""

    tensors: Sequence[str]
    exchanged: Sized


def fact(test: str, subject: str, statement: str, otherwise: str | None = None) -> Holds:
    """A `Holds` about the structure of things, such as `x` and `has no gradient hook`."""
    return Holds(test, Demand(Topic.STRUCTURE, subject, statement), otherwise)

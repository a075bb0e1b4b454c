"""Kernel trees: immutable, hashable and canonical."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from numbers import Integral
from typing import TYPE_CHECKING

from jaxcomp._grammar.bias import Bias, BiasLike, as_bias, check_bias

if TYPE_CHECKING:
    from jax import Array

MAX_LEAVES = 32
MAX_TERMS = 64
MAX_ENUMERATED = 50_000


@dataclass(frozen=True, repr=False, kw_only=True)
class Kind:
    """What a base kernel is: its formula on scalar inputs, its parameters and its words."""

    name: str
    covariance: Callable[..., Array]  # (x1, x2, **parameters), elementwise
    parameters: tuple[tuple[str, str], ...]  # (its name, the name of its role)
    noun: str  # how it reads as a term
    modifier: str  # how it reads as a factor of another kernel
    stationary: bool = False
    cyclic: bool = False
    rough: bool = False  # its draws have detail on scales far below its lengthscale
    envelope: Callable[..., Array] | None = None  # g, where the covariance is g(x1) g(x2)
    white: bool = False  # independent between observations, even at one x
    additive: bool = False  # summed over input columns, where the others are multiplied
    rank: int = 1000  # place in the canonical order; users' kernels come last

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def custom(self) -> bool:
        return self.rank == Kind.rank


KINDS: dict[str, Kind] = {}  # By name, as `parse` knows them.


class Kernel:
    """A tree of base kernels. Combine trees with ``+`` and ``*``.

    On inputs of several columns a tree reads them all, and ``tree[1]`` reads column 1 alone.

    Examples:
        >>> PER * RBF + LIN
        LIN+RBF*PER
        >>> (LIN + RBF)[1]
        LIN[1]+RBF[1]
    """

    __iter__ = None  # Indexing picks a column; it does not make a tree a sequence.

    def __getitem__(self, column: int) -> Kernel:
        raise NotImplementedError

    def __call__(self, **parameters: BiasLike) -> Kernel:
        """The tree with parameters fixed, bounded, shared or given a prior, in the data's units."""
        raise NotImplementedError

    def __add__(self, other: Kernel) -> Kernel:
        return combine(Sum, (self, other)) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: Kernel) -> Kernel:
        return combine(Product, (self, other)) if isinstance(other, Kernel) else NotImplemented

    def __repr__(self) -> str:
        return str(self)

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        """The base kernels from left to right. SM(q) has q.

        Examples:
            >>> (LIN + RBF * PER).leaves
            (LIN, RBF, PER)
        """
        raise NotImplementedError

    @property
    def terms(self) -> tuple[tuple[int, ...], ...]:
        """The tree as a sum of products, each a tuple of indices into ``leaves``.

        Examples:
            >>> (LIN * (RBF + PER)).terms
            ((0, 1), (0, 2))
        """
        raise NotImplementedError

    @property
    def n_params(self) -> int:
        """The free parameters on inputs of one column, noise included.

        Examples:
            >>> (LIN + PER).n_params
            6
        """
        stated = [bias for leaf in self.leaves for name, bias in leaf.biases if name != "variance"]
        shared = [bias.shared for bias in stated if bias.shared]
        fixed = sum(bias.fixed for bias in stated)
        fixed += sum(any(self.leaves[i].fixes("variance") for i in term) for term in self.terms)
        return count_parameters(self, 1) - fixed - len(shared) + len(set(shared))

    def describe(self) -> str:
        """What functions drawn from this kernel look like, in words.

        Returns:
            A phrase for each term, joined by ", plus".

        Examples:
            >>> (LIN + RBF * PER).describe()
            'a linear trend, plus a repeating pattern that drifts in shape'
        """
        phrases = [_phrase([self.leaves[i] for i in term]) for term in self.terms]
        counted = [
            phrase if (count := phrases.count(phrase)) == 1 else f"{count} terms, each {phrase}"
            for phrase in dict.fromkeys(phrases)
        ]
        return ", plus ".join(counted)


@dataclass(frozen=True, repr=False)
class Leaf(Kernel):
    """A base kernel, on all input columns or, as ``RBF[1]``, on one."""

    kind: Kind
    column: int | None = None
    biases: tuple[tuple[str, Bias], ...] = ()  # by parameter; "variance" is that of its terms

    def __call__(self, **parameters: BiasLike) -> Leaf:
        roles, biases = dict(self.kind.parameters) | {"variance": "variance"}, dict(self.biases)
        for name, given in parameters.items():
            if name not in roles:
                raise ValueError(f"{self.kind.name} has no {name!r}. Choose from {list(roles)}.")
            biases[name] = as_bias(name, given)
            check_bias(name, roles[name], biases[name])
        return replace(self, biases=tuple((name, biases[name]) for name in roles if name in biases))

    def fixes(self, name: str) -> bool:
        return any(own == name and bias.fixed for own, bias in self.biases)

    @property
    def seeks_cycle(self) -> bool:
        """Whether it has a period or a frequency that is still to be found."""
        return self.kind.cyclic and not (self.fixes("period") or self.fixes("frequency"))

    def __getitem__(self, column: int) -> Leaf:
        if not isinstance(column, Integral) or column < 0:
            raise ValueError(f"A column is an integer from 0, as in RBF[1]; got {column!r}.")
        return replace(self, column=int(column))

    def __hash__(self) -> int:
        return hash((self.kind.name, self.column, self.biases))

    def __str__(self) -> str:
        name = "SM(1)" if self.kind.name == "SM" else self.kind.name
        if self.biases:
            name += f"({','.join(f'{own}={bias}' for own, bias in self.biases)})"
        return name if self.column is None else f"{name}[{self.column}]"

    @property
    def leaves(self) -> tuple[Leaf, ...]:
        return (self,)

    @property
    def terms(self) -> tuple[tuple[int, ...], ...]:
        return ((0,),)

    def width(self, columns: int) -> int:
        """How many input columns it reads; each parameter has a value for each."""
        return columns if self.column is None else 1


@dataclass(frozen=True, repr=False)
class Branch(Kernel):
    children: tuple[Kernel, ...]

    def __getitem__(self, column: int) -> Kernel:
        return combine(type(self), [child[column] for child in self.children])

    def __call__(self, **parameters: BiasLike) -> Kernel:
        return combine(type(self), [child(**parameters) for child in self.children])

    def __str__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        # Searches look trees up constantly, and a string remembers its hash.
        return hash(self._text)

    @cached_property
    def _text(self) -> str:
        raise NotImplementedError

    @cached_property
    def leaves(self) -> tuple[Leaf, ...]:
        return tuple(leaf for child in self.children for leaf in child.leaves)

    def _terms_of_children(self) -> list[list[tuple[int, ...]]]:
        starts = itertools.accumulate((len(c.leaves) for c in self.children), initial=0)
        return [
            [tuple(start + i for i in term) for term in child.terms]
            for child, start in zip(self.children, starts, strict=False)
        ]


class Sum(Branch):
    @cached_property
    def terms(self) -> tuple[tuple[int, ...], ...]:
        return tuple(itertools.chain.from_iterable(self._terms_of_children()))

    def summands(self) -> list[str]:
        """The printed children, with spectral components gathered into SM(q)."""
        parts = []
        for child, run in itertools.groupby(self.children):
            count = len(list(run))
            spectral = isinstance(child, Leaf) and child.kind.name == "SM"
            parts += (
                [str(child).replace("(1)", f"({count})", 1)] if spectral else [str(child)] * count
            )
        return parts

    @cached_property
    def _text(self) -> str:
        return "+".join(self.summands())


class Product(Branch):
    @cached_property
    def terms(self) -> tuple[tuple[int, ...], ...]:
        return tuple(sum(pick, ()) for pick in itertools.product(*self._terms_of_children()))

    @cached_property
    def _text(self) -> str:
        return "*".join(
            f"({child})" if isinstance(child, Sum) and len(child.summands()) > 1 else str(child)
            for child in self.children
        )


@lru_cache(maxsize=1 << 16)
def order(tree: Kernel) -> tuple[int, list[tuple[int, str, int]], tuple[tuple[int, ...], ...], str]:
    """The canonical order: smaller trees first, then LIN, RBF, PER and so on."""
    leaves = [(f.kind.rank, f.kind.name, -1 if f.column is None else f.column) for f in tree.leaves]
    return len(leaves), leaves, tree.terms, str(tree)


def combine(operation: type[Branch], parts: Iterable[Kernel]) -> Kernel:
    """The canonical sum or product of some trees."""
    flat = [c for p in parts for c in (p.children if isinstance(p, operation) else (p,))]
    leaves = sum(len(part.leaves) for part in flat)
    terms = (sum if operation is Sum else math.prod)(len(part.terms) for part in flat)
    if leaves > MAX_LEAVES or terms > MAX_TERMS:
        raise ValueError(
            f"This tree has {leaves} base kernels and {terms} terms once multiplied out; the "
            f"limits are {MAX_LEAVES} and {MAX_TERMS}. Use a smaller tree."
        )
    return flat[0] if len(flat) == 1 else operation(tuple(sorted(flat, key=order)))


def is_spectral(tree: Kernel) -> bool:
    return all(leaf.kind.name == "SM" for leaf in tree.leaves)


def count_parameters(tree: Kernel, columns: int) -> int:
    """The noise, a variance for each term, and the parameters of each base kernel."""
    own = sum(len(leaf.kind.parameters) * leaf.width(columns) for leaf in tree.leaves)
    return 1 + len(tree.terms) + own


def enumerate_trees(bases: Iterable[Kernel], size: int, repeats: bool) -> tuple[Kernel, ...]:
    """Every distinct tree that joins at most ``size`` of the bases."""
    bases = tuple(dict.fromkeys(bases))
    levels: list[dict[Kernel, frozenset[Kernel]]] = [{}, {b: frozenset([b]) for b in bases}]
    for total in range(2, (size if repeats else min(size, len(bases))) + 1):
        level = {}
        for left in range(1, total // 2 + 1):
            pairs = itertools.product(levels[left].items(), levels[total - left].items())
            for (a, in_a), (b, in_b) in pairs:
                if repeats or not in_a & in_b:
                    level[a + b] = level[a * b] = in_a | in_b
                if len(level) > MAX_ENUMERATED:
                    raise ValueError(
                        f"There are more than {MAX_ENUMERATED:,} trees of {total} bases. Lower "
                        "max_size, or let discover search among them."
                    )
        levels.append(level)
    return tuple(sorted(set().union(*levels[: size + 1]), key=order))


def _phrase(factors: list[Leaf]) -> str:
    # The most specific factor names the term, and the others say how it varies.
    head, *others = sorted(factors, key=_specificity)
    words = [head.kind.noun + _where(head)]
    words += dict.fromkeys(f.kind.modifier + _where(f) for f in others if f.kind.modifier)
    return words[0] if len(words) == 1 else f"{words[0]} {', and '.join(words[1:])}"


def _specificity(leaf: Leaf) -> tuple[bool, ...]:
    kind = leaf.kind
    return not kind.white, not kind.cyclic, not kind.parameters, kind.envelope is not None


def _where(leaf: Leaf) -> str:
    return "" if leaf.column is None else f" in column {leaf.column}"

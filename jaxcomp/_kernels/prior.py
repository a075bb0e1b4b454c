"""An inductive bias: what is believed of the parameters, and of the trees."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxcomp._grammar.bias import (
    NO_BIAS,
    Bias,
    BiasLike,
    Number,
    Place,
    as_bias,
    as_number,
    check_bias,
    known,
)
from jaxcomp._grammar.parsing import as_tree
from jaxcomp._grammar.trees import KINDS, Kernel, Leaf
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.params import Entry, index_of
from jaxcomp._kernels.roles import NOISE, ROLES, VARIANCE

_ANY = "*"
Numbers = tuple[jax.Array, ...]  # Those of a prior, as a pure function takes them.


@dataclass(frozen=True, init=False)
class Stated:
    """All that a `jaxcomp.Prior` states. It is a pytree of its numbers."""

    parameters: tuple[tuple[str, Bias], ...]
    trees: tuple[tuple[str, Number], ...]
    leaves: tuple[tuple[str, Number], ...]
    products: Number | None
    span: tuple[tuple[Number, Number], ...]  # one for all the columns, one for each, or none
    scale: Number | None

    def __init__(
        self,
        parameters: Mapping[str, BiasLike] | None = None,
        *,
        trees: Mapping[Kernel | str, Number] | None = None,
        leaves: Mapping[Kernel | str, Number] | Number | None = None,
        products: Number | None = None,
        span: Sequence[Number] | None = None,
        scale: Number | None = None,
    ) -> None:
        stated = dict(_stated(name, given) for name, given in (parameters or {}).items())
        stated = {name: bias for name, bias in stated.items() if bias.bounded or bias.family}
        rule: Any = leaves if leaves is None or isinstance(leaves, Mapping) else {_ANY: leaves}
        vars(self).update(
            parameters=tuple(sorted(stated.items())),
            trees=_odds(trees, single=False),
            leaves=_odds(rule, single=True),
            products=None if products is None else _odds({_ANY: products}, single=False)[0][1],
            span=() if span is None else _spans(span),
            scale=None if scale is None else _scale(scale),
        )

    def probability(self, tree: Kernel | str) -> float:
        """How probable a tree is before the data.

        Returns:
            Its probability, up to a factor that all trees share.

        Examples:
            >>> jc.Prior(leaves={"PER": 0.1}).probability("LIN+PER")
            0.1
        """
        numbers, form = self._flat
        return math.prod((numbers[place.at] for place in _factors(form, as_tree(tree))), start=1.0)

    @cached_property
    def _flat(self) -> tuple[tuple[Number, ...], "Stated"]:
        """Its numbers, and its form: the same prior with a `Place` for each of them."""
        numbers: list[Number] = []

        def place(number: Number) -> Place:
            numbers.append(number)
            return Place(len(numbers) - 1)

        form = self._map(place)
        return tuple(numbers), form

    def _map(self, change: Callable[[Number], Number]) -> "Stated":
        made = object.__new__(type(self))
        vars(made).update(
            parameters=tuple((name, bias.map(change)) for name, bias in self.parameters),
            trees=tuple((name, change(odds)) for name, odds in self.trees),
            leaves=tuple((name, change(odds)) for name, odds in self.leaves),
            products=None if self.products is None else change(self.products),
            span=tuple((change(low), change(high)) for low, high in self.span),
            scale=None if self.scale is None else change(self.scale),
        )
        return made

    def _plain(self) -> dict[str, Any]:
        """The arguments that make it again, for JSON."""
        stated = {name: str(bias) for name, bias in self.parameters}
        odds = {"trees": dict(self.trees), "leaves": dict(self.leaves), "products": self.products}
        pins = {"span": self.span[0] if len(self.span) == 1 else self.span or None}
        pins["scale"] = self.scale
        return {"parameters": stated} | odds | {k: v for k, v in pins.items() if v is not None}

    def __repr__(self) -> str:
        shown = {k: v for k, v in self._plain().items() if v is not None and str(v) != "{}"}
        return f"Prior({', '.join(f'{k}={v}' for k, v in shown.items())})"


def filled(form: Stated, numbers: Sequence[Number]) -> Stated:
    """The prior of a form, with these numbers in its places. They are not checked."""
    prior = form._map(lambda place: numbers[place.at])
    vars(prior)["_flat"] = tuple(numbers), form
    return prior


jax.tree_util.register_pytree_node(Stated, lambda prior: prior._flat, filled)


def extended(prior: Stated, usual: Stated) -> Stated:
    """The prior, with another filling in what it leaves open."""
    own, more = prior._plain(), usual._plain()
    tables = {name: more[name] | own[name] for name in ("parameters", "trees", "leaves")}
    return Stated(**own | tables | {"products": prior.products or usual.products})


def bias_of(prior: Stated, leaf: Leaf | None, name: str) -> Bias:
    """All that is stated of one parameter: in its leaf, for its kind, and for its name."""
    general = dict(prior.parameters)
    if leaf is None:
        return general.get(name, NO_BIAS)
    own = dict(leaf.biases).get(name, NO_BIAS)
    return own | general.get(f"{leaf.kind.name}.{name}", NO_BIAS) | general.get(name, NO_BIAS)


@lru_cache(maxsize=1 << 16)
def biases(prior: Stated, tree: Kernel, columns: int) -> tuple[Bias, ...]:
    """For each place of the flat vector."""

    def of(entry: Entry) -> Bias:
        if entry.role is NOISE:
            return bias_of(prior, None, "noise_variance")
        if entry.role is not VARIANCE:
            return bias_of(prior, tree.leaves[entry.leaf], entry.name)
        stated = [bias_of(prior, tree.leaves[i], "variance") for i in tree.terms[entry.term]]
        return max(stated, key=lambda bias: bias != bias_of(prior, None, "variance"))

    return tuple(map(of, index_of(tree, columns).entries))


@lru_cache(maxsize=1 << 16)
def free_parameters(prior: Stated, tree: Kernel, columns: int) -> int:
    """What BIC counts. Noise alone has one variance, though its tree has a place for two."""
    leaders = index_of(tree, columns).leaders
    stated = enumerate(biases(prior, tree, columns))
    return sum(leaders[i] == i and not bias.fixed for i, bias in stated) - (tree == WN)


@lru_cache(maxsize=1 << 16)
def symmetries(tree: Kernel) -> int:
    """The ways to swap equal parts of a tree. Each gives the posterior a copy of its mode."""
    children = getattr(tree, "children", ())
    swaps = math.prod(math.factorial(count) for count in Counter(children).values())
    return swaps * math.prod(map(symmetries, children))


@lru_cache(maxsize=1 << 16)
def _factors(form: Stated, tree: Kernel) -> tuple[Place, ...]:
    """The numbers whose product is a tree's probability."""
    trees, rule = dict(form.trees), dict(form.leaves)
    keys = [(str(leaf), str(Leaf(leaf.kind)), _ANY) for leaf in tree.leaves]
    each = (next((rule[key] for key in own if key in rule), None) for own in keys)
    found = trees.get(str(tree), trees.get(_ANY)), *each, *[form.products] * str(tree).count("*")
    return tuple(place for place in found if place is not None)


def _stated(name: str, given: BiasLike) -> tuple[str, Bias]:
    roles = {"variance": {"variance"}, "noise_variance": {"noise"}}
    for kind in KINDS.values():
        for own, role in (*kind.parameters, ("variance", "variance")):
            roles.setdefault(own, set()).add(role)
            roles[f"{kind.name}.{own}"] = {role}
    if (key := next((k for k in roles if k.lower() == str(name).lower()), None)) is None:
        names = ", ".join(k for k in roles if "." not in k)
        raise ValueError(
            f"No kernel has a parameter {name!r}. Choose from {names}, or 'PER.period'."
        )
    if len(roles[key]) > 1:
        owners = [k for k in roles if k.endswith(f".{key}")]
        raise ValueError(
            f"{key} means different things in different kernels. Name one of {owners}."
        )
    if (bias := as_bias(key, given, traced=True)).shared:
        raise ValueError(
            f"Share a parameter in the tree, as in 'PER(period=p)+RBF*PER(period=p)'; "
            f"got {key}={given!r}."
        )
    check_bias(key, role := roles[key].pop(), bias)
    if not ROLES[role].located and known(bias.low) <= 0:  # That is no bound at all.
        bias = replace(bias, low=-math.inf)
    return key, bias


def _spans(given: Sequence[Number]) -> tuple[tuple[Number, Number], ...]:
    try:
        pairs = [given] if as_number(given[0]) is not None else list(given)
        found = tuple((as_number(low), as_number(high)) for low, high in pairs)
    except (TypeError, ValueError, IndexError):
        found = ((None, None),)
    for low, high in found:
        if low is None or high is None or not _may_be_positive(high - low):
            raise ValueError(
                "span is (low, high) in the units of x, the lower first, or such a pair for each "
                f"column; got {given!r}."
            )
    return found


def _scale(given: Number) -> Number:
    if (scale := as_number(given)) is None or not _may_be_positive(scale):
        raise ValueError(f"scale is the standard deviation of y, a number above 0; got {given!r}.")
    return scale


def _may_be_positive(number: Number) -> bool:
    """A traced number cannot be checked."""
    return not isinstance(number, float) or 0 < number < math.inf


def _odds(
    given: Mapping[Kernel | str, Number] | None, single: bool
) -> tuple[tuple[str, Number], ...]:
    found: dict[str, Number] = {}
    for key, value in (given or {}).items():
        if key != _ANY and single and not isinstance(as_tree(key), Leaf):
            raise ValueError(f"leaves takes base kernels; got {key}. Give whole trees as trees.")
        odds = as_number(value)
        if odds is None or not _may_be_positive(odds):
            raise ValueError(
                f"Each probability of a Prior is a positive number; got {value!r}. To rule "
                "something out, give it a tiny one, such as 1e-30."
            )
        found[_ANY if key == _ANY else str(as_tree(key))] = odds
    return tuple(sorted(found.items()))


def as_prior(given: object, traced: bool = False) -> tuple[bool, Stated]:
    """Whether parameters have priors, and what is stated besides."""
    if isinstance(given, Stated):
        numbers = [as_number(number) for number in given._flat[0]]
        if any(number is None for number in numbers):
            raise ValueError("Each number of a Prior is one scalar. Use jax.vmap for a batch.")
        if all(isinstance(number, float) for number in numbers):
            # One that JAX has mapped over holds arrays, and has not been checked since.
            return True, type(given)(**filled(given._flat[1], numbers)._plain())
        if not traced:
            raise TypeError("A traced Prior works in jaxcomp.infer, learn and fit alone.")
        return True, given
    if not isinstance(given, int | np.integer | np.bool_ | None) or given not in (0, 1, None):
        raise TypeError(f"prior is True, False or a jaxcomp.Prior; got {given!r}.")
    return bool(given), NO_PRIOR


def as_data(given: object, dtype: DTypeLike) -> tuple[bool, Stated, Numbers]:
    """`as_prior` for a pure function: the form, which is static, and its numbers."""
    priors, stated = as_prior(given, traced=True)
    numbers, form = stated._flat
    return priors, form, tuple(jnp.asarray(number, dtype) for number in numbers)


def check_trees(prior: Stated, trees: Sequence[Kernel]) -> None:
    """Refuse a probability for a tree that is no candidate, which is likely a slip."""
    names = list(map(str, trees))
    for name, _ in prior.trees:
        if name != _ANY and name not in names:
            raise ValueError(
                f"The Prior gives a probability to {name}, which is no candidate. Add it to the "
                f"candidates, or name one of {', '.join(names[:20])}."
            )


NO_PRIOR = Stated()

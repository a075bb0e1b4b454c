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


@dataclass(frozen=True, init=False)
class Prior:
    """What you believe before the data, for `prior=`. The default priors fill in the rest.

    It is a pytree of its numbers. For `fit` and `infer` they may be traced, and so learned.

    Args:
        parameters: by name ("period", "RBF.lengthscale", "variance", "noise_variance"), a number
            that fixes it, a pair of bounds, or the text "lognormal(median, sd of the log)" or,
            for an offset or a location, "normal(mean, sd)". All are in the data's units. A
            distribution may also be a tuple, such as ("lognormal", 12, 0.1).
        trees: how probable each tree is, relative to one that is not listed, which has 1. Give
            "*" to set that for all the others.
        leaves: a rule of the grammar. Each base kernel in a tree multiplies its probability by
            this number, or by the one given for its name.
        products: and each * multiplies it by this.

    Examples:
        >>> bias = jc.Prior({"period": "lognormal(12, 0.1)"}, trees={"LIN+PER": 4}, leaves=0.5)
        >>> bias.probability("LIN+PER") / bias.probability("RBF")
        2.0
    """

    parameters: tuple[tuple[str, Bias], ...]
    trees: tuple[tuple[str, Number], ...]
    leaves: tuple[tuple[str, Number], ...]
    products: Number | None

    def __init__(
        self,
        parameters: Mapping[str, BiasLike] | None = None,
        *,
        trees: Mapping[Kernel | str, Number] | None = None,
        leaves: Mapping[Kernel | str, Number] | Number | None = None,
        products: Number | None = None,
    ) -> None:
        stated = dict(_stated(name, given) for name, given in (parameters or {}).items())
        stated = {name: bias for name, bias in stated.items() if bias.bounded or bias.family}
        rule: Any = leaves if leaves is None or isinstance(leaves, Mapping) else {_ANY: leaves}
        vars(self).update(
            parameters=tuple(sorted(stated.items())),
            trees=_odds(trees, single=False),
            leaves=_odds(rule, single=True),
            products=None if products is None else _odds({_ANY: products}, single=False)[0][1],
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
    def _flat(self) -> tuple[tuple[Number, ...], "Prior"]:
        """Its numbers, and its form: the same prior with a `Place` for each of them."""
        numbers: list[Number] = []

        def place(number: Number) -> Place:
            numbers.append(number)
            return Place(len(numbers) - 1)

        form = self._map(place)
        return tuple(numbers), form

    def _map(self, change: Callable[[Number], Number]) -> "Prior":
        made = object.__new__(Prior)
        vars(made).update(
            parameters=tuple((name, bias.map(change)) for name, bias in self.parameters),
            trees=tuple((name, change(odds)) for name, odds in self.trees),
            leaves=tuple((name, change(odds)) for name, odds in self.leaves),
            products=None if self.products is None else change(self.products),
        )
        return made

    def _plain(self) -> dict[str, Any]:
        """The arguments that make it again, for JSON."""
        stated = {name: str(bias) for name, bias in self.parameters}
        odds = {"trees": dict(self.trees), "leaves": dict(self.leaves), "products": self.products}
        return {"parameters": stated} | odds

    def __repr__(self) -> str:
        shown = {k: v for k, v in self._plain().items() if v is not None and str(v) != "{}"}
        return f"Prior({', '.join(f'{k}={v}' for k, v in shown.items())})"


def filled(form: Prior, numbers: Sequence[Number]) -> Prior:
    """The prior of a form, with these numbers in its places. They are not checked."""
    prior = form._map(lambda place: numbers[place.at])
    vars(prior)["_flat"] = tuple(numbers), form
    return prior


jax.tree_util.register_pytree_node(Prior, lambda prior: prior._flat, filled)


def extended(prior: Prior, usual: Prior) -> Prior:
    """The prior, with another filling in what it leaves open."""
    own, more = prior._plain(), usual._plain()
    tables = {name: more[name] | own[name] for name in ("parameters", "trees", "leaves")}
    return Prior(**tables, products=prior.products or usual.products)


def bias_of(prior: Prior, leaf: Leaf | None, name: str) -> Bias:
    """All that is stated of one parameter: in its leaf, for its kind, and for its name."""
    general = dict(prior.parameters)
    if leaf is None:
        return general.get(name, NO_BIAS)
    own = dict(leaf.biases).get(name, NO_BIAS)
    return own | general.get(f"{leaf.kind.name}.{name}", NO_BIAS) | general.get(name, NO_BIAS)


@lru_cache(maxsize=1 << 16)
def biases(prior: Prior, tree: Kernel, columns: int) -> tuple[Bias, ...]:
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
def free_parameters(prior: Prior, tree: Kernel, columns: int) -> int:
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
def _factors(form: Prior, tree: Kernel) -> tuple[Place, ...]:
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


def _odds(
    given: Mapping[Kernel | str, Number] | None, single: bool
) -> tuple[tuple[str, Number], ...]:
    found: dict[str, Number] = {}
    for key, value in (given or {}).items():
        if key != _ANY and single and not isinstance(as_tree(key), Leaf):
            raise ValueError(f"leaves takes base kernels; got {key}. Give whole trees as trees.")
        odds = as_number(value)
        if odds is None or (isinstance(odds, float) and not 0 < odds < math.inf):
            raise ValueError(
                f"Each probability of a Prior is a positive number; got {value!r}. To rule "
                "something out, give it a tiny one, such as 1e-30."
            )
        found[_ANY if key == _ANY else str(as_tree(key))] = odds
    return tuple(sorted(found.items()))


def as_prior(given: object, traced: bool = False) -> tuple[bool, Prior]:
    """Whether parameters have priors, and what is stated besides."""
    if isinstance(given, Prior):
        numbers = [as_number(number) for number in given._flat[0]]
        if any(number is None for number in numbers):
            raise ValueError("Each number of a Prior is one scalar. Use jax.vmap for a batch.")
        if all(isinstance(number, float) for number in numbers):
            # One that JAX has mapped over holds arrays, and has not been checked since.
            return True, Prior(**filled(given._flat[1], numbers)._plain())
        if not traced:
            raise TypeError("A traced Prior works in jaxcomp.infer and jaxcomp.fit alone.")
        return True, given
    if not isinstance(given, int | np.integer | np.bool_ | None) or given not in (0, 1, None):
        raise TypeError(f"prior is True, False or a jaxcomp.Prior; got {given!r}.")
    return bool(given), NO_PRIOR


def as_data(given: object, dtype: DTypeLike) -> tuple[bool, Prior, jax.Array]:
    """`as_prior` for a pure function: the form, which is static, and the vector of its numbers."""
    priors, stated = as_prior(given, traced=True)
    numbers, form = stated._flat
    return priors, form, jnp.asarray(numbers, dtype)


NO_PRIOR = Prior()

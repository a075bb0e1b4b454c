"""An inductive bias: what is believed of the parameters, and of the trees."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np

from jaxcomp._grammar.bias import NO_BIAS, Bias, BiasLike, as_bias, check_bias
from jaxcomp._grammar.parsing import as_tree
from jaxcomp._grammar.trees import KINDS, Kernel, Leaf
from jaxcomp._kernels.base import WN
from jaxcomp._kernels.params import Entry, index_of
from jaxcomp._kernels.roles import NOISE, VARIANCE

_ANY = "*"


@dataclass(frozen=True, init=False)
class Prior:
    """What you believe before the data, for `prior=`. The default priors fill in the rest.

    Args:
        parameters: by name ("period", "RBF.lengthscale", "variance", "noise_variance"), a number
            that fixes it, a pair of bounds, or the text "lognormal(median, sd of the log)" or,
            for an offset or a location, "normal(mean, sd)". All are in the data's units.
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
    trees: tuple[tuple[str, float], ...]
    leaves: tuple[tuple[str, float], ...]
    products: float | None

    def __init__(
        self,
        parameters: Mapping[str, BiasLike] | None = None,
        *,
        trees: Mapping[Kernel | str, float] | None = None,
        leaves: Mapping[Kernel | str, float] | float | None = None,
        products: float | None = None,
    ) -> None:
        stated = dict(_stated(name, given) for name, given in (parameters or {}).items())
        rule = {_ANY: float(leaves)} if isinstance(leaves, Real) else leaves
        object.__setattr__(self, "parameters", tuple(sorted(stated.items())))
        object.__setattr__(self, "trees", _odds(trees, single=False))
        object.__setattr__(self, "leaves", _odds(rule, single=True))  # type: ignore[arg-type]
        odds = None if products is None else _odds({_ANY: products}, single=False)[0][1]
        object.__setattr__(self, "products", odds)

    def probability(self, tree: Kernel | str) -> float:
        """How probable a tree is before the data.

        Returns:
            Its probability, up to a factor that all trees share.

        Examples:
            >>> jc.Prior(leaves={"PER": 0.1}).probability("LIN+PER")
            0.1
        """
        return _probability(self, as_tree(tree))

    def _plain(self) -> dict[str, Any]:
        """The arguments that make it again, for JSON."""
        stated = {name: str(bias) for name, bias in self.parameters}
        odds = {"trees": dict(self.trees), "leaves": dict(self.leaves), "products": self.products}
        return {"parameters": stated} | odds

    def __repr__(self) -> str:
        return f"Prior({', '.join(f'{k}={v}' for k, v in self._plain().items() if v)})"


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
def _probability(prior: Prior, tree: Kernel) -> float:
    trees, rule = dict(prior.trees), dict(prior.leaves)
    keys = [(str(leaf), str(Leaf(leaf.kind)), _ANY) for leaf in tree.leaves]
    each = (next((rule[key] for key in own if key in rule), 1.0) for own in keys)
    products = (prior.products or 1.0) ** str(tree).count("*")
    return trees.get(str(tree), trees.get(_ANY, 1.0)) * math.prod(each) * products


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
    if (bias := as_bias(key, given)).shared:
        raise ValueError(
            f"Share a parameter in the tree, as in 'PER(period=p)+RBF*PER(period=p)'; "
            f"got {key}={given!r}."
        )
    check_bias(key, roles[key].pop(), bias)
    return key, bias


def _odds(
    given: Mapping[Kernel | str, float] | None, single: bool
) -> tuple[tuple[str, float], ...]:
    found: dict[str, float] = {}
    for key, value in (given or {}).items():
        if key != _ANY and single and not isinstance(as_tree(key), Leaf):
            raise ValueError(f"leaves takes base kernels; got {key}. Give whole trees as trees.")
        if not isinstance(value, Real) or not 0 < value < math.inf:
            raise ValueError(
                f"The probability of {key} is a positive number; got {value!r}. To rule a tree "
                "out, leave it out of the candidates or the kernels."
            )
        found[_ANY if key == _ANY else str(as_tree(key))] = float(value)
    return tuple(sorted(found.items()))


def as_prior(given: object) -> tuple[bool, Prior]:
    """Whether parameters have priors, and what is stated besides."""
    if isinstance(given, Prior):
        return True, given
    if not isinstance(given, int | np.integer | np.bool_ | None) or given not in (0, 1, None):
        raise TypeError(f"prior is True, False or a jaxcomp.Prior; got {given!r}.")
    return bool(given), NO_PRIOR


NO_PRIOR = Prior()

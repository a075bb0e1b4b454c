"""Statements about parameters, in a tree and in its text."""

import numpy as np
import pytest

import jaxcomp as jc
from jaxcomp import LIN, PER, RBF, SM


def test_text_and_calls_make_one_tree():
    tree = jc.parse("per(Period = 12) * RBF(lengthscale=5..50)")
    assert tree == RBF(lengthscale=(5, 50)) * PER(period=12.0) != RBF * PER
    assert str(tree) == "RBF(lengthscale=5..50)*PER(period=12)"


def test_any_tree_reads_back_from_its_text():
    rng = np.random.default_rng(0)
    for a, b in np.sort(rng.lognormal(0, 12, (100, 2))):
        forms = [a, (a, b), (None, b), (a, None), "p", f"lognormal({a}, {b})"]
        first, second = (forms[i] for i in rng.integers(len(forms), size=2))
        tree = PER(period=first, variance=b)[1] * (LIN(offset=(-b, -a)) + SM(2)(frequency=second))
        assert jc.parse(str(tree)) == tree and hash(jc.parse(str(tree))) == hash(tree)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("PER(phase=1)", "Choose from"),
        ("PER(period=50..5)", "lower first"),
        ("PER(period=0)", "is positive"),
        ("PER(period=1e999)", "finite"),
        ("PER(period=12", "never closed"),
        ("PER(12)", r"PER\(period=12\)"),
        ("PER(period=1 2x)", "a range"),
        ("PER(period=lognormal(12,0))", "sd above 0"),
        ("RBF(variance=v)", "cannot be shared"),
    ],
)
def test_faulty_text_is_refused(text, message):
    with pytest.raises(ValueError, match=message):
        jc.parse(text)

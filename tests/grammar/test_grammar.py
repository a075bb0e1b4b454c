import copy
import itertools
import math
import pickle
import random

import numpy as np
import pytest

import jaxcomp as jc
from jaxcomp import AFTER, BEFORE, CONST, LIN, MAT32, PER, RBF, RQ, SM, WN

BASES = (LIN, RBF, PER, SM(1), SM(2), MAT32, RQ, CONST, WN, BEFORE, AFTER, RBF[1], SM(2)[0])


def random_expression(rng, size):
    """Nested (operator, left, right), with trees at the tips."""
    if size == 1:
        return rng.choice(BASES)
    left = rng.randrange(1, size)
    return rng.choice("+*"), random_expression(rng, left), random_expression(rng, size - left)


def evaluate(expression, value, rng):
    """The expression with `value` of each tip, and its operands in a random order."""
    if not isinstance(expression, tuple):
        return value(expression)
    a, b = rng.sample([evaluate(part, value, rng) for part in expression[1:]], 2)
    return a + b if expression[0] == "+" else a * b


@pytest.fixture(scope="module")
def expressions():
    rng = random.Random(0)
    return [random_expression(rng, rng.randint(1, 7)) for _ in range(300)]


def test_the_compositions_are_the_papers():
    names = "LIN RBF PER LIN+PER LIN+RBF RBF+PER LIN*PER LIN*RBF RBF*PER LIN+RBF+PER LIN+RBF*PER"
    assert list(map(str, jc.COMPOSITIONS)) == [*names.split(), "PER+LIN*RBF", "LIN*RBF*PER"]
    assert list(map(str, jc.SPECTRAL_MIXTURES)) == [f"SM({q})" for q in range(1, 7)]


def test_a_tree_does_not_depend_on_the_order_it_was_written_in(expressions):
    rng = random.Random(1)
    for expression in expressions:
        a, b = (evaluate(expression, lambda tip: tip, rng) for _ in range(2))
        assert a == b and hash(a) == hash(b) and str(a) == str(b)


def test_brackets_matter_only_between_sums_and_products():
    assert (LIN + RBF) + PER == LIN + (RBF + PER)
    assert (LIN * RBF) * PER == LIN * (RBF * PER)
    assert len({LIN + RBF * PER, (LIN + RBF) * PER, LIN * PER + RBF * PER}) == 3
    assert SM(1) + SM(2) == SM(np.int64(3))


def test_text_pickle_and_copies_give_the_same_tree(expressions):
    rng = random.Random(2)
    for expression in expressions:
        tree = evaluate(expression, lambda tip: tip, rng)
        spaced = str(tree).lower().replace("+", " +\t").replace("*", " * ")
        same = {tree, jc.parse(spaced), pickle.loads(pickle.dumps(tree)), copy.deepcopy(tree)}
        assert len(same) == 1


def test_the_terms_multiply_the_tree_out(expressions):
    rng = random.Random(3)
    numbers = {leaf: rng.randint(2, 999) for base in BASES for leaf in base.leaves}
    for expression in expressions:
        tree = evaluate(expression, lambda tip: tip, rng)
        expected = evaluate(expression, lambda tip: sum(numbers[f] for f in tip.leaves), rng)
        assert expected == sum(math.prod(numbers[tree.leaves[i]] for i in t) for t in tree.terms)


def test_trees_are_immutable():
    with pytest.raises(AttributeError):
        (LIN + RBF).children = ()
    with pytest.raises(AttributeError):
        RBF.column = 1


def test_a_column_applies_to_the_whole_tree():
    assert (LIN + RBF * PER)[1] == LIN[1] + RBF[1] * PER[1] == jc.parse("(lin + rbf*per)[1]")
    assert str(SM(2)[0] + SM(1)[np.int64(1)]) == "SM(2)[0]+SM(1)[1]"


@pytest.mark.parametrize(
    ("text", "count"),
    [("LIN", 3), ("LIN+RBF+PER", 8), ("SM(3)", 10), ("LIN*RBF*PER", 6), ("(LIN+RBF)*PER", 7)],
)
def test_each_term_has_one_variance(text, count):
    assert jc.parse(text).n_params == count


@pytest.mark.parametrize(
    ("text", "place", "problem"),
    [
        ("", 0, "base kernel"),
        ("LIN +", 5, "base kernel"),
        ("LIN + RBG", 6, "LIN, RBF, PER"),
        ("LIN\n+\tRBG", 6, "base kernel"),
        ("LIN RBF", 4, "+ or *"),
        ("LIN - RBF", 4, "+ or *"),
        ("LIN ** RBF", 5, "base kernel"),
        ("(LIN + RBF", 10, "expected )"),
        ("LIN)", 3, "+ or *"),
        ("SM", 2, "expected ("),
        ("SM(0)", 3, "from 1 to 32"),
        ("SM(99999999999)", 3, "from 1 to 32"),
        ("SM(²)", 3, "whole number"),
        ("RBF[-1]", 4, "whole number"),
        ("(" * 60 + "LIN" + ")" * 60, 51, "deep"),
    ],
)
def test_a_parse_error_points_at_the_place(text, place, problem):
    with pytest.raises(ValueError) as error:
        jc.parse(text)
    message, shown, caret = str(error.value).split("\n")
    assert problem in message and f"character {place + 1}:" in message
    assert caret.index("^") - 2 == place and len(shown) - 2 == len(text)


def test_any_text_is_parsed_or_refused():
    rng, parsed = random.Random(4), 0
    tokens = ["LIN", "per", "SM", "(", ")", "[", "]", "2", "+", "*", " ", "é", "+RBF", "*SM(2)"]
    for _ in range(3000):
        try:
            tree = jc.parse("".join(rng.choices(tokens, k=rng.randint(1, 5))))
        except ValueError as error:
            assert "Cannot read the kernel" in str(error)
        else:
            assert jc.parse(str(tree)) == tree
            parsed += 1
    assert parsed > 50


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: SM(0), ValueError, "1 to 32"),
        (lambda: SM(2.0), ValueError, "1 to 32"),
        (lambda: SM(32) + LIN, ValueError, "33 base kernels"),
        (lambda: SM(9) * SM(8), ValueError, "72 terms"),
        (lambda: RBF[-1], ValueError, "integer from 0"),
        (lambda: RBF + 1, TypeError, "unsupported operand"),
        (lambda: jc.parse("LIN+" * 1200), ValueError, "4000 characters"),
        (lambda: jc.parse(None), TypeError, "text of a kernel"),
        (lambda: jc.enumerate_kernels(["LIN"]), TypeError, "as kernels"),
        (lambda: jc.enumerate_kernels(max_size=0), ValueError, "from 1"),
    ],
)
def test_what_is_not_a_tree_is_refused(build, error, message):
    with pytest.raises(error, match=message):
        build()


def test_the_papers_rule_gives_its_13_and_four_more():
    trees = jc.enumerate_kernels()
    others = {RBF + LIN * PER, (LIN + RBF) * PER, (LIN + PER) * RBF, (RBF + PER) * LIN}
    assert len(trees) == 17 and set(trees) == set(jc.COMPOSITIONS) | others
    assert [len(t.leaves) for t in trees] == sorted(len(t.leaves) for t in trees)


def test_enumeration_counts_series_parallel_networks():
    # Trees over one base are unlabelled networks, and trees with no repeats are labelled ones.
    def sizes(trees):
        return [len(list(run)) for _, run in itertools.groupby(trees, lambda t: len(t.leaves))]

    assert sizes(jc.enumerate_kernels([RBF], 6, repeats=True)) == [1, 2, 4, 10, 24, 66]
    assert sizes(jc.enumerate_kernels([LIN, RBF, PER, RQ], 9)) == [4, 6 * 2, 4 * 8, 52]


def test_an_endless_enumeration_is_refused(monkeypatch):
    monkeypatch.setattr("jaxcomp._grammar.trees.MAX_ENUMERATED", 500)
    with pytest.raises(ValueError, match="Lower max_size"):
        jc.enumerate_kernels(max_size=20, repeats=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("LIN+RBF*PER", "a linear trend, plus a repeating pattern that drifts in shape"),
        ("LIN*PER", "a repeating pattern whose amplitude grows or shrinks"),
        ("LIN*WN", "noise whose amplitude grows or shrinks"),
        ("CONST*PER", "a repeating pattern"),
        ("RBF*AFTER", "a smooth curve from a changepoint on"),
        ("SM(3)", "3 terms, each a wave that drifts in phase"),
        ("LIN[0]+PER[1]", "a linear trend in column 0, plus a repeating pattern in column 1"),
    ],
)
def test_descriptions(text, words):
    assert jc.parse(text).describe() == words


def test_no_two_default_candidates_read_alike():
    assert len({tree.describe() for tree in jc.COMPOSITIONS + jc.SPECTRAL_MIXTURES}) == 19

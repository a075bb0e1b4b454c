"""Text to tree."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable
from typing import NoReturn

from jaxcomp._grammar.bias import split_list
from jaxcomp._grammar.trees import KINDS, MAX_LEAVES, Kernel, Leaf, Product, Sum, combine

_MAX_LENGTH = 4000
MAX_CANDIDATES = 1_000
_MAX_DEPTH = 50
_MAX_COLUMN = 9999


def parse(text: str) -> Kernel:
    """The tree that ``text`` spells, such as ``"LIN + RBF*PER"``, in any letter case.

    Returns:
        The tree in its canonical order, equal to the same one built with ``+`` and ``*``.

    Examples:
        >>> jc.parse("per*rbf + lin")
        LIN+RBF*PER
    """
    if not isinstance(text, str):
        raise TypeError(f"Expected the text of a kernel, such as 'LIN+PER'; got {text!r}.")
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"A kernel is at most {_MAX_LENGTH} characters long. Use a smaller tree.")
    reader = _Reader(text)
    tree = reader.sum(0)
    if reader.peek():
        reader.fail("expected + or *")
    return tree


def as_tree(kernel: Kernel | str) -> Kernel:
    if isinstance(kernel, str):
        return parse(kernel)
    if not isinstance(kernel, Kernel):
        raise TypeError(f"Expected a kernel, such as LIN + PER or 'LIN+PER'; got {kernel!r}.")
    return kernel


def as_trees(candidates: Iterable[Kernel | str] | Kernel | str) -> tuple[Kernel, ...]:
    given = [candidates] if isinstance(candidates, Kernel | str) else list(candidates)
    if not 1 <= len(given) <= MAX_CANDIDATES:
        raise ValueError(f"Give 1 to {MAX_CANDIDATES:,} candidates; got {len(given):,}.")
    trees = tuple(map(as_tree, given))
    if repeated := [tree for tree, count in Counter(trees).items() if count > 1]:
        raise ValueError(f"{repeated[0]} is given twice, which would double its weight. Drop one.")
    return trees


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = re.sub(r"\s", " ", text)  # One line, for the caret under it.
        self.tokens = [(m.group().upper(), m.start()) for m in re.finditer(r"\w+|\S", text)]
        self.tokens.append(("", len(text)))

    def peek(self) -> str:
        return self.tokens[0][0]

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.tokens.pop(0))

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(f"expected {token}")

    def fail(self, problem: str) -> NoReturn:
        place = self.tokens[0][1]
        raise ValueError(
            f"Cannot read the kernel at character {place + 1}: {problem}\n"
            f"  {self.text}\n  {' ' * place}^"
        )

    def sum(self, depth: int) -> Kernel:
        parts = [self.product(depth)]
        while self.accept("+"):
            parts.append(self.product(depth))
        return combine(Sum, parts)

    def product(self, depth: int) -> Kernel:
        parts = [self.atom(depth)]
        while self.accept("*"):
            parts.append(self.atom(depth))
        return combine(Product, parts)

    def atom(self, depth: int) -> Kernel:
        if depth > _MAX_DEPTH:
            self.fail(f"brackets go more than {_MAX_DEPTH} deep; remove some")
        if self.accept("("):
            tree = self.sum(depth + 1)
            self.expect(")")
        else:
            tree = self.base()
            tree = self.biased(tree) if self.peek() == "(" else tree
        return tree[self.number(0, _MAX_COLUMN, "]")] if self.accept("[") else tree

    def base(self) -> Kernel:
        name = self.peek()
        if name not in KINDS:
            self.fail(f"expected a base kernel ({', '.join(KINDS)})")
        self.accept(name)
        if name != "SM":
            return Leaf(KINDS[name])
        self.expect("(")
        return combine(Sum, [Leaf(KINDS[name])] * self.number(1, MAX_LEAVES, ")"))

    def biased(self, tree: Kernel) -> Kernel:
        """With the statements in the brackets that come next."""
        depths = itertools.accumulate((t == "(") - (t == ")") for t, _ in self.tokens)
        count = next((i for i, depth in enumerate(depths) if not depth), None)
        if count is None:
            self.fail("this bracket is never closed")
        names = {own.lower(): own for leaf in tree.leaves for own, _ in leaf.kind.parameters}
        for part in split_list(self.text[self.tokens[0][1] + 1 : self.tokens[count][1]]) or [""]:
            name, equals, value = (piece.strip() for piece in part.lower().partition("="))
            if not equals:
                self.fail("expected + or *, or a parameter, as in PER(period=12)")
            try:
                tree = tree(**{names.get(name, name): value})
            except ValueError as error:
                self.fail(str(error))
        del self.tokens[: count + 1]
        return tree

    def number(self, least: int, most: int, closing: str) -> int:
        if not self.peek().isdecimal() or not least <= int(self.peek()) <= most:
            self.fail(f"expected a whole number from {least} to {most}")
        value = int(self.tokens.pop(0)[0])
        self.expect(closing)
        return value

"""Text to tree."""

import re
from typing import NoReturn

from jaxcomp._grammar.trees import KINDS, MAX_LEAVES, Kernel, Leaf, Product, Sum, combine

_MAX_LENGTH = 600  # Room for any legal tree, and shallow enough to parse by recursion.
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

    def number(self, least: int, most: int, closing: str) -> int:
        if not self.peek().isdecimal() or not least <= int(self.peek()) <= most:
            self.fail(f"expected a whole number from {least} to {most}")
        value = int(self.tokens.pop(0)[0])
        self.expect(closing)
        return value

"""Text to tree."""

import re
from typing import NoReturn

from jaxcomp._grammar import Kernel, Leaf, Product, Sum, combine
from jaxcomp._kernels import KINDS, SM

_MAX_LENGTH = 600  # Room for any legal tree, and shallow enough to parse by recursion.
_MAX_DEPTH = 50


def parse(text: str) -> Kernel:
    """The tree that ``text`` spells, such as ``"LIN + RBF*PER"``, in any letter case."""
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
        self.text = text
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
            return tree
        name = self.peek()
        if name not in KINDS:
            self.fail(f"expected a base kernel ({', '.join(KINDS)})")
        self.accept(name)
        tree = Leaf(KINDS[name])
        if name == "SM":
            self.expect("(")
            tree = SM(self.number(")"))
        if self.accept("["):
            column = self.number("]")
            tree = combine(Sum, [leaf[column] for leaf in tree.leaves])
        return tree

    def number(self, closing: str) -> int:
        if not self.peek().isdecimal():
            self.fail("expected a whole number")
        value = int(self.tokens.pop(0)[0])
        self.expect(closing)
        return value

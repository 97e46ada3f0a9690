"""Reads the tables. Their lines are made of Python expressions; each file explains its own."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from pathlib import Path


def lines(table: str) -> list[str]:
    text = Path(__file__).with_name(table).read_text()
    return [line for line in text.splitlines() if line and not line.startswith("#")]


def expression(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


@dataclass
class Term:
    """`head`, or `head(arguments, options)`."""

    head: str
    arguments: list[ast.expr] = field(default_factory=list)
    options: dict[str, ast.expr] = field(default_factory=dict)

    @classmethod
    def read(cls, node: ast.expr) -> Term:
        if not isinstance(node, ast.Call):
            return cls(ast.unparse(node))
        options = {str(keyword.arg): keyword.value for keyword in node.keywords}
        return cls(ast.unparse(node.func), node.args, options)

    @property
    def argument(self) -> str:
        return ", ".join(map(ast.unparse, self.arguments))

    def option(self, name: str, default: str = "") -> str:
        return ast.unparse(self.options[name]) if name in self.options else default

    def mapping(self, name: str) -> dict[str, str]:
        """An option that is a dict, with its values as source text."""
        node = self.options.get(name, ast.Dict([], []))
        assert isinstance(node, ast.Dict), f"{name} of {self.head} must be a dict"
        pairs = zip(node.keys, node.values, strict=True)
        return {ast.literal_eval(key): ast.unparse(value) for key, value in pairs if key}

"""Finds the variables that a loop's body always sets before it reads them. A child need not get those."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from isorun.isolation.loop.statement import SCOPES, own_nodes
from isorun.pickling.live.pickler import BY_TEXT

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_ENDINGS = (ast.Break, ast.Continue, ast.Raise, ast.Return)


def set_before_read(loop: ast.For) -> set[str]:
    reader = _Reader()
    reader.block(loop.body, reader.step(loop.target, set()))
    assigned = {
        name
        for node in own_nodes([loop.target, *loop.body], SCOPES + _COMPREHENSIONS)
        for name in _bound(node)
    }
    return set() if reader.read & BY_TEXT else assigned - reader.read


def _bound(node: ast.AST) -> Iterable[str]:
    match node:
        case ast.Name(ctx=ast.Store()):
            return [node.id]
        case ast.alias():
            return [node.asname or node.name.partition(".")[0]]
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [node.name]
    return []


class _Reader:
    """Follows the statements, with the names that are certain to be set by then."""

    def __init__(self) -> None:
        # The names that may be read while they still have a value from before the pass.
        self.read: set[str] = set()

    def block(self, statements: list[ast.stmt], known: set[str]) -> set[str]:
        for statement in statements:
            known = self.step(statement, known)
        return known

    def step(self, node: ast.AST, known: set[str]) -> set[str]:
        match node:
            case ast.If():
                self.step(node.test, known)
                ends = [(self.block(each, known), each) for each in (node.body, node.orelse)]
                going_on = [names for names, each in ends if not (each and isinstance(each[-1], _ENDINGS))]
                return set.intersection(*going_on) if going_on else known
            case ast.For() | ast.While():
                self.step(node.iter if isinstance(node, ast.For) else node.test, known)
                self.block(node.body, self.step(node.target, known) if isinstance(node, ast.For) else known)
                self.block(node.orelse, known)
                return known
            case ast.With():
                for item in node.items:
                    self.step(item.context_expr, known)
                    known = self.step(item.optional_vars, known) if item.optional_vars else known
                after = self.block(node.body, known)
                swallows = any("suppress" in ast.unparse(item.context_expr) for item in node.items)
                return known if swallows else after
            case ast.Try() | ast.TryStar():
                after = self.block(node.orelse, self.block(node.body, known))
                for handler in node.handlers:
                    self._note(handler.type, known)
                    names = self.block(handler.body, known | {handler.name or ""})
                    after = after if isinstance(handler.body[-1], _ENDINGS) else after & names
                return after | self.block(node.finalbody, known)
        self._note(node, known)
        if isinstance(node, ast.Match | ast.AugAssign) or (
            isinstance(node, ast.AnnAssign) and not node.value
        ):
            return known
        parts = own_nodes([node], (*SCOPES, *_COMPREHENSIONS, ast.NamedExpr))
        return known.union(*map(_bound, parts))

    def _note(self, node: ast.AST | None, known: set[str]) -> None:
        for part in ast.walk(node) if node else ():
            named = part.target if isinstance(part, ast.AugAssign) else part
            if isinstance(named, ast.Name) and (named is not part or not isinstance(named.ctx, ast.Store)):
                self.read |= {named.id} - known

"""Reads a script's source for the branches that could change what the GPU holds."""

from __future__ import annotations

import ast
import dataclasses
import functools
import linecache
from collections.abc import Iterable, Iterator

#: Calls that only report, convert or leave.
_REPORTING = {
    *("print", "pprint", "format", "join", "write", "flush", "debug", "info", "warning", "warn"),
    *("error", "exception", "log", "log_dict", "log_metric", "log_metrics", "add_scalar"),
    *("add_scalars", "add_text", "set_description", "set_postfix", "display", "str", "repr", "int"),
    *("float", "len", "round", "sum", "min", "max", "abs", "item", "tolist", "time", "now"),
    *("perf_counter", "synchronize", "empty_cache", "collect", "barrier", "exit", "quit", "close"),
    *("makedirs", "mkdir"),
}
_LEAVING = (ast.Break, ast.Continue, ast.Return, ast.Raise)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


@dataclasses.dataclass
class Arm:
    """One way that an `if` can go."""

    test: ast.expr
    #: The value of the test that leads here.
    wanted: bool
    test_line: int
    lines: range
    #: What the names of its function were last set to.
    definitions: dict[str, ast.expr]
    #: It shares a line with its test, so running that line says nothing about it.
    is_inline: bool
    #: It ends in `break`, `return` or the like.
    leaves: bool = False
    breaks: bool = False
    only_reports: bool = False
    #: The targets of its assignments, and of those in either arm.
    assigns: frozenset[str] = frozenset()
    either_assigns: frozenset[str] = frozenset()


def called_name(call: ast.Call) -> str:
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def _walk(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        yield from ast.walk(node)


def _only_reports(nodes: Iterable[ast.AST]) -> bool:
    for node in _walk(nodes):
        if isinstance(node, ast.Call) and called_name(node) not in _REPORTING:
            # An error's constructor.
            if not called_name(node).endswith(("Error", "Exception", "Exit")):
                return False
        elif isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)):
            return False
    return True


def _assigned(nodes: Iterable[ast.AST]) -> frozenset[str]:
    stores = (node for node in _walk(nodes) if isinstance(getattr(node, "ctx", 0), ast.Store))
    return frozenset(map(ast.unparse, stores))


def _leaves(statement: ast.stmt) -> bool:
    call = getattr(statement, "value", None)
    is_exit = isinstance(call, ast.Call) and called_name(call) in ("exit", "quit")
    return is_exit or isinstance(statement, _LEAVING)


def ends_a_loop(node: ast.AST) -> bool:
    return isinstance(node, ast.stmt) and _leaves(node) and not isinstance(node, ast.Continue)


class Script:
    def __init__(self, file: str) -> None:
        self.arms: list[Arm] = []
        self.loops: list[ast.For | ast.While] = []
        try:
            # A notebook's cells are only in this cache.
            self.tree = ast.parse("".join(linecache.getlines(file)))
        except (SyntaxError, ValueError):
            self.tree = ast.Module([], [])
        self._read_block(self.tree.body, {})

    def _read_block(self, block: list[ast.stmt], definitions: dict[str, ast.expr]) -> None:
        for position, statement in enumerate(block):
            if isinstance(statement, ast.If):
                self._read_if(statement, block[position + 1 :], definitions)
            elif isinstance(statement, (ast.For, ast.While)):
                self.loops.append(statement)
                if isinstance(statement, ast.While):
                    self._add_inline(
                        statement.test, False, statement.lineno, definitions, leaves=True
                    )
            elif isinstance(statement, (ast.Assign, ast.Expr, ast.Return)):
                self._read_simple(statement, definitions)
            inner = {} if isinstance(statement, _SCOPES) else definitions
            for holder in (statement, *getattr(statement, "handlers", ())):
                for field in ("body", "orelse", "finalbody"):
                    self._read_block(getattr(holder, field, []), inner)

    def _add_inline(
        self,
        test: ast.expr,
        wanted: bool,
        line: int,
        definitions: dict[str, ast.expr],
        *,
        leaves: bool = False,
    ) -> None:
        arm = Arm(test, wanted, line, range(line, line + 1), dict(definitions), is_inline=True)
        self.arms.append(dataclasses.replace(arm, leaves=leaves, only_reports=leaves))

    def _read_simple(self, statement: ast.stmt, definitions: dict[str, ast.expr]) -> None:
        for node in () if _only_reports([statement]) else ast.walk(statement):
            if isinstance(node, ast.IfExp):
                for wanted in (True, False):
                    self._add_inline(node.test, wanted, statement.lineno, definitions)
        if isinstance(statement, ast.Assign):
            definitions.update(dict.fromkeys(_assigned(statement.targets), statement.value))

    def _read_if(
        self, node: ast.If, rest: list[ast.stmt], definitions: dict[str, ast.expr]
    ) -> None:
        # After `if not due: continue`, the rest of the block is the other arm.
        is_guard = isinstance(node.body[-1], (ast.Continue, ast.Return))
        for wanted, body in ((True, node.body), (False, node.orelse or (rest if is_guard else []))):
            if body:
                arm = Arm(
                    test=node.test,
                    wanted=wanted,
                    test_line=node.test.lineno,
                    lines=range(body[0].lineno, (body[-1].end_lineno or 0) + 1),
                    is_inline=body[0].lineno == node.test.end_lineno,
                    leaves=_leaves(body[-1]) and body is not rest,
                    breaks=isinstance(body[-1], ast.Break),
                    only_reports=_only_reports(body),
                    assigns=_assigned(body),
                    either_assigns=_assigned(node.body + node.orelse),
                    definitions=dict(definitions),
                )
                self.arms.append(arm)

    def loops_around(self, line: int) -> list[ast.For | ast.While]:
        """Outermost first."""
        return [loop for loop in self.loops if loop.lineno <= line <= (loop.end_lineno or 0)]


@functools.cache
def read(file: str) -> Script:
    return Script(file)


def index_use(loop: ast.For | ast.While) -> int | None:
    """A line where `i`, of `for i, batch in enumerate(...)`, feeds more than a test or a log."""
    if not isinstance(loop, ast.For) or not isinstance(loop.target, ast.Tuple):
        return None
    calls = (node for node in ast.walk(loop.iter) if isinstance(node, ast.Call))
    # A progress bar may hide the call, but `for i, (x, y) in bar` still shows it.
    is_unpacked = isinstance(loop.iter, ast.Name) and isinstance(loop.target.elts[-1], ast.Tuple)
    if not is_unpacked and "enumerate" not in map(called_name, calls):
        return None
    index = getattr(loop.target.elts[0], "id", None)
    statements = (node for node in _walk(loop.body) if isinstance(node, (ast.Assign, ast.Expr)))
    for node in statements:
        names = [getattr(name, "id", "") for name in ast.walk(node.value)]
        if index in names and not _only_reports([node]):
            return node.lineno
    return None

"""Takes a notebook and its `-p NAME VALUE` arguments."""

from __future__ import annotations

import ast
import builtins
import linecache
import os
import sys
import types

from .. import boot, frames, settings
from . import cells, magics


def _keeping_its_result(source: str, number: int) -> list[str]:
    """A kernel keeps the value of a cell's last expression, and with it any tensor in that."""
    lines, body = source.split("\n"), ast.parse(source).body
    last = body[-1] if body else None
    if isinstance(last, ast.Expr) and not last.col_offset and not source.rstrip().endswith(";"):
        lines[last.lineno - 1] = f"Out[{number}] = {lines[last.lineno - 1]}"
    return lines


def run(path: str, arguments: list[str]) -> None:
    file = f"{os.path.abspath(path)}.py"
    main = types.ModuleType("__main__")
    vars(main).update(__file__=file, __builtins__=builtins, Out={}, display=lambda *_, **__: None)
    sys.modules["__main__"], sys.argv[:] = main, [path]

    code = cells.read(path)
    if boot.current.orders.lists_settings:
        source = magics.as_python(cells.parameters_cell(path, code).source, path)
        found = dict(cells.defaults(source)).items()
        settings.tell_and_leave(settings.keyed(name, value, ["-p", name]) for name, value in found)

    lines, places, futures = [], [], []
    for cell in cells.with_parameters(path, code, arguments):
        place = f"{path} cell {cell.number}"
        own = _keeping_its_result(magics.as_python(cell.source, place), cell.number)
        for number, line in enumerate(own, 1):
            # Any cell may have one, but only the top of a script.
            if line.startswith("from __future__ import "):
                futures.append(line.partition("#")[0])
                line = ""
            lines.append(f"{line}\n")
            places.append(f"{place}:{number}")
    lines.insert(0, "; ".join(futures) + "\n")
    frames.cell_lines[file] = [path, *places]
    # With no date, the entry outlives every check against the disk.
    linecache.cache[file] = (0, None, lines, file)
    exec(compile("".join(lines), file, "exec", dont_inherit=True), vars(main))


if __name__ == "__main__":
    run(sys.argv[1], sys.argv[2:])

"""Stops a script once it has read its command line, and prints the settings that it takes.

The fields are those of `Setting` in `src/draft/ask.rs`, which chooses among them.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import posix
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

from . import containers, events
from .patching import Around, is_ours, stack, when_imported, wrap

Setting = dict[str, Any]

#: What these parse with argparse is not the script's.
_OTHERS = (
    *("/torch/distributed/", "/accelerate/commands/", "/deepspeed/launcher/", "/hydra/"),
    *("/jsonargparse/", "/traitlets/"),
)


def tell(settings: Iterable[Setting]) -> None:
    # A line each, since a longer write could be cut by another process's.
    for line in ("", *map(json.dumps, settings)):
        posix.write(1, f"\nautotune-setting: {line}\n".encode())


def tell_and_leave(settings: Iterable[Setting]) -> NoReturn:
    tell(settings)
    events.leave(0)


def _plain(value: object) -> object:
    return value if type(value) in (bool, int, str) and len(str(value)) < 100 else None


def keyed(name: str, value: object, before: list[str]) -> Setting:
    """A setting that always takes a value. It joins the last word `before` it if that ends in =."""

    def passing(word: str) -> list[str]:
        return [*before[:-1], before[-1] + word] if before[-1].endswith("=") else [*before, word]

    setting = {"name": name, "before": before, "value": _plain(value)}
    if isinstance(value, bool):
        setting.update(on=passing("True"), off=passing("False"))
    return setting


def _leaves(tree: Mapping[Any, Any]) -> Iterator[tuple[str, object]]:
    for path, value in containers.leaves(tree, lambda it: not isinstance(it, Mapping), depth=32):
        # An interpolation follows the key that it names.
        if not (isinstance(value, str) and "${" in value):
            yield ".".join(map(str, path)), value


def _ways_to_switch(action: Any) -> Iterator[tuple[object, list[str]]]:
    """Words, each with the value that argparse would make of them."""
    flag = max(action.option_strings, key=len)
    if any(each.__name__ == "BooleanOptionalAction" for each in type(action).__mro__):
        yield from ((not each.startswith("--no-"), [each]) for each in action.option_strings)
    elif action.nargs in (0, "?"):
        yield action.const, [flag]
    # `type=bool` takes only the empty word for false.
    for word in ("true", "false", "True", "False", "1", "0", "") if action.type else ():
        with contextlib.suppress(Exception):
            yield action.type(word), [flag, word]


def _of_parser(parser: Any, parsed: Any) -> Iterator[Setting]:
    groups: dict[str, list[Any]] = {}
    for action in parser._actions:
        # Such a list would swallow any flag that is added after it.
        if action.nargs == "..." and getattr(parsed, action.dest, None):
            return
        if action.option_strings and action.nargs in (None, 0, "?"):
            groups.setdefault(action.dest, []).append(action)
    for name, actions in groups.items():
        flags = [flag for action in actions for flag in action.option_strings]
        valued = [max(each.option_strings, key=len) for each in actions if each.nargs != 0]
        setting: Setting = {"name": name, "flags": flags, "before": valued[:1]}
        setting["value"] = _plain(getattr(parsed, name, None))
        # Trying words runs the option's `type`, which is only worth it for what may be a switch.
        is_undecided = setting["value"] is None and hasattr(parser, "parse_args_into_dataclasses")
        if is_undecided or isinstance(setting["value"], bool):
            ways = [(actions[0].default, []), *(w for a in actions for w in _ways_to_switch(a))]
            for key, wanted in (("on", True), ("off", False)):
                setting[key] = next((words for value, words in ways if value is wanted), None)
        yield setting


class _Argparse:
    """Parsers call each other, so the settings are told when the outermost call ends."""

    def __init__(self) -> None:
        self._found: list[Setting] = []
        self._depth = 0

    def follow(self, argparse: Any) -> None:
        wrap(argparse.ArgumentParser, "parse_args", self._parse)
        wrap(argparse.ArgumentParser, "parse_known_args", self._parse)

        def follow_subclass(parser: Any, /, **options: Any) -> None:
            """Hugging Face's parser is known by its method, since TRL has a copy of its own."""
            super(argparse.ArgumentParser, parser).__init_subclass__(**options)
            if "parse_args_into_dataclasses" in vars(parser):
                wrap(parser, "parse_args_into_dataclasses", self._parse_into_dataclasses)

        argparse.ArgumentParser.__init_subclass__ = classmethod(follow_subclass)

    def _parse(self, original: Around, parser: Any, *args: Any, **kwargs: Any) -> Any:
        if not _is_the_scripts_parser():
            return original(parser, *args, **kwargs)
        self._depth += 1
        try:
            result = original(parser, *args, **kwargs)
        finally:
            self._depth -= 1
        is_partial = isinstance(result, tuple)
        if is_partial:
            self._found.extend(_of_parser(parser, result[0]))
        if not self._depth:
            self._conclude(is_partial)
        return result

    def _parse_into_dataclasses(self, original: Around, *args: Any, **kwargs: Any) -> Any:
        """The dataclasses decide a switch that is left at None, as TRL's `bf16` is."""
        self._depth += 1
        try:
            made = original(*args, **kwargs)
            for setting, each in itertools.product(self._found, made):
                if setting["value"] is None and type(getattr(each, setting["name"], 0)) is bool:
                    setting["value"] = getattr(each, setting["name"])
            return made
        finally:
            self._depth -= 1
            if self._found:
                self._conclude(is_partial=True)

    def _conclude(self, is_partial: bool) -> None:
        # A parser that leaves arguments over may only be looking for --config.
        if not is_partial or any("batch" in setting["name"] for setting in self._found):
            tell_and_leave(self._found)
        tell(self._found)
        self._found.clear()


def _is_the_scripts_parser() -> bool:
    files, argparse = (frame.f_code.co_filename for frame in stack()), sys.modules["argparse"]
    caller = next(file for file in files if not is_ours(file) and file != argparse.__file__)
    return not any(other in caller for other in _OTHERS)


def _follow_jsonargparse(jsonargparse: Any) -> None:
    """LightningCLI's parser."""
    depth = 0

    def parse(original: Around, *args: Any, **kwargs: Any) -> Any:
        nonlocal depth
        depth += 1
        try:
            parsed = original(*args, **kwargs)
        finally:
            depth -= 1
        if depth:
            return parsed
        tree = parsed.as_dict()
        leaves = _leaves(tree.get(tree.get("subcommand"), tree))
        tell_and_leave(keyed(key, value, [f"--{key}="]) for key, value in leaves)

    wrap(jsonargparse.ArgumentParser, "parse_args", parse)


def _tell_overrides(tree: Mapping[Any, Any]) -> NoReturn:
    leaves = _leaves({key: value for key, value in tree.items() if key != "hydra"})
    tell_and_leave(keyed(key, value, [f"{key}="]) for key, value in leaves)


def _follow_hydra(module: Any) -> None:
    def run_job(_original: Around, *_args: Any, **kwargs: Any) -> None:
        _tell_overrides(sys.modules["omegaconf"].OmegaConf.to_container(kwargs["config"]))

    wrap(module, "run_job", run_job)


def _follow_ultralytics(module: Any) -> None:
    wrap(module, "entrypoint", lambda *_args, **_kwargs: _tell_overrides(module.DEFAULT_CFG_DICT))


def install() -> None:
    when_imported("argparse", _Argparse().follow)
    when_imported("jsonargparse", _follow_jsonargparse)
    when_imported("hydra.core.utils", _follow_hydra)
    when_imported("ultralytics.cfg", _follow_ultralytics)

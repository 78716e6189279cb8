import json
import sys
import types

import pytest
from autotune_probe import events, patching


@pytest.fixture
def emitted(tmp_path):
    """Gives the events of one kind that the probe has written so far."""
    folder = tmp_path / "events"
    folder.mkdir()
    events.begin(str(folder))

    def emitted(kind):
        lines = (line for file in folder.glob("*.events") for line in file.read_text().splitlines())
        return [event[kind] for event in map(json.loads, lines) if kind in event]

    return emitted


@pytest.fixture
def run_script(tmp_path, monkeypatch):
    """Runs text as the user's `train.py`, and gives its variables."""
    monkeypatch.chdir(tmp_path)
    # The tests' own files are not the user's.
    monkeypatch.setattr(patching, "is_installed", lambda file: not file.endswith("/train.py"))
    patching.is_users.cache_clear()

    def run_script(text, **names):
        file = tmp_path / "train.py"
        file.write_text(text)
        script = types.ModuleType("train")
        vars(script).update(names, __file__=str(file))
        monkeypatch.setitem(sys.modules, "train", script)
        exec(compile(text, str(file), "exec"), vars(script))
        return vars(script)

    return run_script

"""Patches, and the adapters that are made of them."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
from autotune_probe.adapters import Adapter
from autotune_probe.patching import is_users


@pytest.fixture
def library(tmp_path, monkeypatch):
    (tmp_path / "library.py").write_text("class Trainer:\n    def fit(self): return 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    yield lambda: importlib.import_module("library")
    del sys.modules["library"]


def test_an_adapter_patches_at_import_and_says_what_it_found(library, capsys):
    adapter = Adapter(None, None, None, None, library="example")
    adapter.wrap("library", "Trainer.fit", lambda fit, trainer: fit(trainer) + 1)
    adapter.wrap("library", "Renamed.fit", None)
    assert "library" not in sys.modules
    assert library().Trainer().fit() == 2
    assert capsys.readouterr().err.splitlines() == [
        "autotune's example adapter patched library.Trainer.fit",
        "autotune's example adapter found no library.Renamed.fit",
    ]


def test_a_library_that_is_being_imported_is_patched_at_its_end(tmp_path):
    (tmp_path / "framework.py").write_text("")
    (tmp_path / "library.py").write_text("import framework\nclass Trainer: ...\n")
    source = f"""
import sys
from autotune_probe.patching import when_imported
sys.path.append({str(tmp_path)!r})
seen = []
def assemble(framework):
    when_imported("library", lambda library: seen.append(library.Trainer.__name__))
    when_imported("framework", lambda _: seen.append("at once"))
    seen.append("assembled")
when_imported("framework", assemble)
import library
assert seen == ["at once", "assembled", "Trainer"], seen
"""
    subprocess.run([sys.executable, "-c", source], cwd=Path(__file__).parent.parent, check=True)


def test_importing_the_probe_needs_no_trial_and_changes_nothing():
    source = """
import builtins, os, sys
before = builtins.open, os.rename, dict(os.environ), list(sys.meta_path)
import autotune_probe.boot
assert (builtins.open, os.rename, dict(os.environ), sys.meta_path) == before
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", source], cwd=Path(__file__).parent.parent, check=True)


@pytest.mark.parametrize(
    ("file", "is_own"),
    [
        ("project/train.py", True),
        ("shared/layers.py", True),
        ("project/vendor/tool/train.py", False),
        ("tmp/generated.py", False),
        ("tmp/build/generated.py", False),
        (".cache/hub/modeling.py", False),
    ],
)
def test_generated_and_installed_code_is_not_the_users(tmp_path, monkeypatch, file, is_own):
    (tmp_path / "project/vendor/tool-1.0.dist-info").mkdir(parents=True)
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).touch()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    for folder in ("project/vendor", "shared"):
        monkeypatch.syspath_prepend(tmp_path / folder)
    assert is_users(str(tmp_path / file)) == is_own

"""Compares the rehearsal of each generated script with that script's whole run.

Usage: python benches/oracle/score.py PATH_TO_AUTOTUNE FOLDER SEEDS

SEEDS is a count, or a range such as 40-60. Each script stays in FOLDER, with its logs. The whole
run is on the phantom with no probe, so nothing is skipped. The rehearsal then gets a budget in
which that run's reserved peak fits. It fails if any answer is wrong.
"""

import collections
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from scripts import generate

#: A peak within this share of the whole run's is that peak.
TOLERANCE = 0.02
#: PyTorch counts cuBLAS's workspaces among the tensors, and autotune does not.
SPACE = """\
command = [{python}, "train.py"]
probe = "{probe}"
env = {{ CUBLAS_WORKSPACE_CONFIG = ":0:0", CUBLASLT_WORKSPACE_SIZE = "0" }}
space.gpus = 1
"""
WRONG = ("complete fit, below the peak", "false OOM", "no answer")


def check(autotune: str, folder: Path, probe: str, budget: int) -> tuple[Any, str]:
    """The answer if there is one, and the trial's log."""
    (folder / "space.toml").write_text(SPACE.format(python=json.dumps(sys.executable), probe=probe))
    card = ["--gpu", f"{budget}B@8.6", "--overhead", "0MiB", "--headroom", "0%"]
    command = [autotune, "check", "space.toml", "--verdict-only", "--json", "--device", "phantom"]
    run = subprocess.run([*command, *card], cwd=folder, capture_output=True, text=True)
    log = re.search(r"its log is (.+)", run.stderr)
    return json.loads(run.stdout or "null"), (folder / log[1]).read_text() if log else run.stderr


def judge(answer: Any, whole_peak: int) -> str:
    if answer is None:
        return "no answer"
    if not answer["fits"]:
        return "false OOM"
    if not answer["complete"]:
        return "incomplete"
    ratio = answer["peak_tensor_bytes"] / whole_peak
    if abs(ratio - 1) <= TOLERANCE:
        return "right"
    return "complete fit, below the peak" if ratio < 1 else "complete fit, above the peak"


def try_seed(autotune: str, folder: Path, seed: int) -> str:
    source, names = generate(seed)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "train.py").write_text(source)
    _, log = check(autotune, folder, "none", 64 << 30)
    printed = re.search(r"^oracle: (\d+) (\d+)$", log, re.MULTILINE)
    if not printed:
        sys.exit(f"seed {seed} does not run whole:\n{log}")
    tensors, reserved = map(int, printed.groups())
    answer, _ = check(autotune, folder, "pytorch", reserved * 5 // 4)
    outcome, seen = judge(answer, tensors), (answer or {}).get("peak_tensor_bytes") or 0
    figures = f"{tensors >> 20} | {seen >> 20}"
    print(f"| {seed} | {', '.join(names)} | {figures} | {outcome} |", flush=True)
    return outcome


def main() -> None:
    autotune, folder, seeds = Path(sys.argv[1]).resolve(), Path(sys.argv[2]), sys.argv[3]
    print("| Seed | Script | Whole run, MiB | Rehearsal | Answer |\n|--:|---|--:|--:|---|")
    outcomes = collections.Counter(
        try_seed(str(autotune), folder / str(seed), seed)
        for seed in range(*map(int, seeds.split("-")))
    )
    print("\n" + "; ".join(f"{outcome}: {count}" for outcome, count in outcomes.most_common()))
    sys.exit(any(outcomes[outcome] for outcome in WRONG))


if __name__ == "__main__":
    main()

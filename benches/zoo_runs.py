"""Predicts each run of tests/data/zoo-runs.csv, and prints a Markdown table.

Usage: python benches/zoo_runs.py PATH_TO_AUTOTUNE [PART_OF_A_ROW'S_NAME ...]

Each row runs on today's libraries, and again with what they may have kept in its day. The zoos
divide mebibytes by 1,000 or by 1,024 without saying which, and this takes the first.
"""

import csv
import json
import subprocess
import sys
import tempfile
from pathlib import Path

DATA = Path(__file__).resolve().parent.parent / "tests" / "data"
GB = 1000 << 20


def predict(autotune: Path, run: dict[str, str], *words: str) -> float:
    options = ["--gpu", run["card"], "--device", "dry", "--rehearse", "off", "--verdict-only"]
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={run['ranks']}"]
    script = [str(DATA / "scripts" / "zoo_run.py"), run["source"], run["model"], run["batch"]]
    with tempfile.TemporaryDirectory() as folder:
        command = [str(autotune), "check", "--json", *options, "--", *launch, *script, *words]
        check = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if check.returncode:
        sys.exit(check.stderr)
    return float(json.loads(check.stdout)["peak_tensor_bytes"] / GB)


def main() -> None:
    autotune, selectors = Path(sys.argv[1]).resolve(), sys.argv[2:] or [""]
    with open(DATA / "zoo-runs.csv") as file:
        runs = [run for run in csv.DictReader(file) if any(it in run["model"] for it in selectors)]
    print("| Model | Published GB | Today | Of its day |\n|---|--:|--:|--:|")
    for run in runs:
        published = float(run["published_gb"])
        peaks = predict(autotune, run), predict(autotune, run, "of-its-day")
        cells = [f"{peak:.2f} ({peak / published - 1:+.0%})" for peak in peaks]
        print(f"| {Path(run['model']).stem} | {published} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()

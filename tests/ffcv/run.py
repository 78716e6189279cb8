"""Holds the formula for FFCV's RAM to a running FFCV, and checks a script that it feeds.

Usage: python run.py PATH_TO_AUTOTUNE FOLDER

The formula's allowance for a process is left out on both sides, since most of that is NVIDIA's.
"""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import loading

HERE = Path(__file__).resolve().parent
GIB = 1 << 30
PROCESS_BYTES = 2 * GIB
autotune, folder = (Path(word).resolve() for word in sys.argv[1:])
file = folder / "images.beton"


def check(space, *options):
    (folder / "space.toml").write_text(space)
    command = [autotune, "check", "space.toml", "--json", "--fresh", "--verdict-only", *options]
    run = subprocess.run([*command, "--gpu", "a100-80gb"], cwd=folder, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    return json.loads(run.stdout), run.stderr.decode()


def script(name, *arguments, settings=""):
    command = json.dumps([sys.executable, *map(str, (HERE / name, file, *arguments))])
    return f"command = {command}\n{settings}\n[space]\n"


def workload(**knobs):
    sizes = {"dataset_samples": loading.SAMPLES, "stored_image_size": loading.SIDE}
    knobs = {"dataset_size": f"{file.stat().st_size}B", "fp16": True, **sizes, **knobs}
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in knobs.items())
    return check(f'workload = "classifier"\n[space]\n{"".join(lines)}')[0]


def error_of_the_formula(ranks, os_cache, order, batch_size):
    words = ranks, json.dumps(os_cache), order, batch_size
    space = script("ranks.py", *words, settings='probe = "none"')
    log = re.search(r"its log is (.+)", check(space, "--device", "phantom")[1])[1]
    measured = int(re.search(r"^took (\d+)$", (folder / log).read_text(), re.MULTILINE)[1])
    answer = workload(gpus=ranks, os_cache=os_cache, order=order, batch_size=batch_size)
    formula = answer["host_peak_bytes"] - ranks * PROCESS_BYTES
    error = formula / measured - 1
    cells = [*map(str, words), f"{measured / GIB:.2f}", f"{formula / GIB:.2f}", f"{error:+.1%}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    return error


def check_a_script():
    """The built-in classifier is the same network, with the same ring of batches on the card."""
    own = check(script("train.py", 128))[0]
    built_in = workload(batch_size=128, os_cache=False, order="random")
    for figure in ("peak_tensor_bytes", "host_peak_bytes"):
        print(f"{figure}: {own[figure]} for a script, and {built_in[figure]} built in")
    assert own["complete"], own["unseen"]
    assert abs(own["peak_tensor_bytes"] / built_in["peak_tensor_bytes"] - 1) < 0.02
    assert own["host_peak_bytes"] > built_in["host_peak_bytes"] - PROCESS_BYTES


folder.mkdir(parents=True, exist_ok=True)
loading.write(str(file))
check_a_script()
print("| Ranks | os_cache | Order | Batch | Measured GiB | Formula | Error |")
print("|--:|---|---|--:|--:|--:|--:|")
cases = itertools.product((1, 2, 4), (True, False), ("sequential", "random", "quasi_random"))
# FFCV has the last order only for one rank.
cases = [case for case in cases if case[0] == 1 or case[2] != "quasi_random"]
errors = [
    error_of_the_formula(*case, size) for case, size in zip(cases, itertools.cycle((64, 96, 32)))
]
file.unlink()
sys.exit(None if all(-0.05 <= error <= 0.1 for error in errors) else "the formula is off")

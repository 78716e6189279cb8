# `make run` needs only Rust. The other targets set up PyTorch 2.9, which brings LibTorch, once.

CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/autotune
PYTHON ?= python3
VENV := $(CACHE)/torch-2.9.0
# What `make test-pytorch` runs on: the newest release, and the newest Python on PATH or in pyenv.
TORCH ?= 2.16.0
TORCH_PYTHONS := $(wildcard $(addsuffix /python3.1[0-9],$(subst :, ,$(PATH)) $(HOME)/.pyenv/versions/*/bin))
OTHER_PYTHON ?= $(lastword $(PYTHON) $(foreach name,$(sort $(notdir $(TORCH_PYTHONS))),$(filter %/bin/$(name),$(TORCH_PYTHONS))))
OTHER_VENV := $(CACHE)/other-torch-$(TORCH)
# Its environments are links to one copy of each package.
UV := $(CACHE)/uv/bin/uv
WITH_UV = UV="$(UV)" UV_CACHE_DIR="$(CACHE)/uv/packages" UV_PYTHON_DOWNLOADS=never
BUILD := release
AUTOTUNE ?= cargo run --profile $(BUILD) --locked --
TARGET := $(or $(CARGO_TARGET_DIR),target)
RELEASE := $(TARGET)/release/autotune
# What `make gpu-check` compares with the dry backend: cuda, cuda:N or phantom.
DEVICE ?= cuda

# A LIBTORCH of your own replaces the download, except for the tests, which need Python too.
NEEDS_LIBTORCH := $(if $(LIBTORCH),,$(VENV)/.torch)
WITH_LIBTORCH = LIBTORCH="$(or $(LIBTORCH),$$(echo "$(VENV)"/lib/python3*/site-packages/torch))"
# Tests already fill every core, and idle OpenMP threads would spin. Without bytecode, which many
# containers turn off, every trial would compile the probe.
WITH_PYTHON = PATH="$(VENV)/bin:$$PATH" OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE=
# For a build that runs few trials, optimising autotune takes longer than it saves.
UNOPTIMISED := --config profile.dev.package.autotune.opt-level=0

.PHONY: run wheel tch test test-quick test-libraries test-pytorch test-programs test-advice test-ffcv test-slurm test-install lint bench oracle blind-scripts measured-runs memory-runs remedy-runs zoo-runs speed-runs gpu-check nightly check-dry-results check-results

run: BUILD := first-run
run:
	$(AUTOTUNE) --gpu-mem 11G search-spaces/paws.toml

# Zig links against glibc 2.17, the oldest that Rust supports, whatever this machine has.
wheel:
	$(PYTHON) -m venv "$(CACHE)/wheel-tools"
	"$(CACHE)/wheel-tools/bin/pip" install --quiet 'maturin[zig]>=1.9,<2'
	PATH="$(CACHE)/wheel-tools/bin:$$PATH" maturin build --release --zig --compatibility manylinux2014 --out dist

tch: $(NEEDS_LIBTORCH)
	$(WITH_LIBTORCH) cargo build --release --locked --features tch

# A filter after `--` lets Cargo build the example too, which the library tests run.
test: $(VENV)/.requirements
	$(WITH_PYTHON) $(WITH_LIBTORCH) cargo test --locked --features tch $(UNOPTIMISED) -- libtorch
	$(WITH_PYTHON) cargo test --locked
	$(WITH_PYTHON) PYTHONDONTWRITEBYTECODE=1 python -m pytest --quiet
	$(WITH_PYTHON) python benches/oracle/score.py "$(TARGET)/debug/autotune" "$(TARGET)/oracle" 6-10

# The unit tests of both languages.
test-quick: $(VENV)/.requirements
	$(WITH_PYTHON) cargo test --locked --lib
	$(WITH_PYTHON) PYTHONDONTWRITEBYTECODE=1 python -m pytest --quiet

# Every mode of torch.compile, and TRL's trainers with each way of saving memory.
# DeepSpeed has a folder of its own, or every test that uses accelerate would import it.
test-libraries: $(VENV)/.requirements
	"$(VENV)/bin/pip" install --quiet --upgrade --no-deps --target "$(VENV)/deepspeed-packages" -r tests/requirements-deepspeed.txt
	$(WITH_PYTHON) DEEPSPEED_FOLDER="$(VENV)/deepspeed-packages" cargo test --locked --test cli -- --ignored scripts::kernels scripts::layouts scripts::ranks

# Follows every edit that `advise` prints for four kinds of script.
test-advice: $(VENV)/.requirements
	$(WITH_PYTHON) cargo test --locked --test cli -- --ignored --nocapture scripts::advise

# The tests of kernels and ranks that need only PyTorch, and one of branches on a new Python.
# TESTS names others. The VGG test compares with a measurement that an older cuDNN gave.
TESTS ?= scripts::kernels scripts::ranks unbound_locals
NOT_HERE := trl accelerate lightning deepspeed vgg
SLOW := every_other_mode each_way_of_sharding ranks_that_ a_leak_is_no a_search_finds_the_fewest
test-pytorch: $(OTHER_VENV)/.torch
	PATH="$(OTHER_VENV)/bin:$$PATH" OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= \
		cargo test --locked --test cli -- --include-ignored $(TESTS) $(addprefix --skip ,$(NOT_HERE) $(SLOW))

# Public programs from PyPI, each in an environment of its own. PROGRAMS="grpo whisper" runs only those.
test-programs: $(VENV)/.requirements | $(UV)
	cargo build --locked
	$(WITH_PYTHON) $(WITH_UV) python tests/programs/run.py "$(TARGET)/debug/autotune" "$(CACHE)/programs" $(PROGRAMS)

# Needs Debian's libopencv-dev, libturbojpeg0-dev and pkg-config, 2 GB of disk and 12 GB of RAM.
test-ffcv: $(VENV)/.requirements
	cargo build --locked
	"$(VENV)/bin/pip" install --quiet --upgrade --no-deps --target "$(VENV)/ffcv-packages" -r tests/ffcv/requirements.txt
	$(WITH_PYTHON) PYTHONPATH="$(VENV)/ffcv-packages" python tests/ffcv/run.py "$(TARGET)/debug/autotune" "$(TARGET)/ffcv"

# Needs root, and Debian's slurmctld, slurmd, slurm-client and munge.
test-slurm:
	tests/slurm/run.sh cargo test --locked --test cli -- --ignored runs::slurm

test-install:
	tests/install/run.sh $(UNOPTIMISED)

lint: $(VENV)/.requirements
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	$(WITH_LIBTORCH) cargo clippy --locked --all-targets --features tch -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps --lib
	$(WITH_PYTHON) ruff check
	$(WITH_PYTHON) ruff format --check
	$(WITH_PYTHON) mypy

bench: $(VENV)/.requirements
ifneq ($(BENCH),chooser)
	$(WITH_PYTHON) cargo bench --locked --bench '$(or $(BENCH),*)'
endif
ifeq ($(or $(BENCH),chooser),chooser)
	"$(VENV)/bin/pip" install --quiet --no-deps --upgrade --target "$(CACHE)/peers" -r benches/peers/requirements.txt
	$(WITH_PYTHON) PYTHONPATH="$(CACHE)/peers" cargo test --locked --lib -- --ignored --nocapture --test-threads 1 search::tests::benchmark
endif

# Rehearsals against whole runs, on generated scripts. SEEDS is a count, or a range such as 40-60.
oracle: $(VENV)/.requirements
	cargo build --release --locked
	$(WITH_PYTHON) python benches/oracle/score.py "$(RELEASE)" "$(TARGET)/oracle" $(or $(SEEDS),300)

# Scripts that were written without a look at autotune. ROWS="plateau trainer" runs only those.
blind-scripts: $(VENV)/.requirements
	cargo build --release --locked
	$(WITH_PYTHON) python benches/blind_scripts.py "$(RELEASE)" $(ROWS)

measured-runs: $(VENV)/.requirements
	cargo build --release --locked
	$(WITH_PYTHON) python benches/measured_runs.py "$(RELEASE)"

# ROWS="A compiled oom", or parts of rows' names, runs only those. Answers are kept, so it resumes.
memory-runs: $(VENV)/.requirements $(CACHE)/memory-runs/.requirements
	cargo build --release --locked
	$(WITH_PYTHON) PYTHONPATH="$(CACHE)/memory-runs" \
		python benches/memory_runs.py "$(RELEASE)" "$(dir $(RELEASE))memory-runs" $(ROWS)

# What each remedy saves, against published runs. ROWS="liger torchtune" runs only those.
remedy-runs: $(VENV)/.requirements $(CACHE)/memory-runs/.requirements
	cargo build --release --locked
	$(WITH_PYTHON) PYTHONPATH="$(CACHE)/memory-runs" \
		python benches/remedy_runs.py "$(RELEASE)" "$(dir $(RELEASE))memory-runs" $(ROWS)

# Detectors and segmenters from model zoos. ROWS="rcnn pspnet" runs only those.
zoo-runs: $(VENV)/.requirements
	cargo build --release --locked
	"$(VENV)/bin/pip" install --quiet --upgrade --no-deps --target "$(VENV)/zoo-packages" -r benches/zoo_runs.txt
	$(WITH_PYTHON) PYTHONPATH="$(VENV)/zoo-packages" python benches/zoo_runs.py "$(RELEASE)" $(ROWS)

# Rebuilds tests/data/speed-work.jsonl, or with ROWS="timm fms-00" those rows. Then fits and scores.
speed-runs: $(VENV)/.requirements $(CACHE)/memory-runs/.requirements
	cargo build --release --locked
	$(WITH_PYTHON) PYTHONPATH="$(CACHE)/memory-runs" \
		python benches/speed_runs.py "$(RELEASE)" "$(dir $(RELEASE))speed-runs" $(ROWS)
	cargo test --locked --lib -- --nocapture diagnose::speed::published

gpu-check: tch
	$(PYTHON) benches/gpu_check.py "$(RELEASE)" $(DEVICE)

nightly:
	$(AUTOTUNE) sweep search-spaces/ $(SWEEP_FLAGS)

check-dry-results:
	tests/check-results.sh $(AUTOTUNE)
	cargo test --locked --test cli -- --ignored workloads::shipped

check-results: check-dry-results $(NEEDS_LIBTORCH)
	$(WITH_LIBTORCH) cargo test --locked --features tch $(UNOPTIMISED) --test cli -- --ignored every_answer_holds

$(VENV)/.torch:
	$(PYTHON) -m venv "$(VENV)"
	"$(VENV)/bin/pip" install --quiet torch==2.9.0
	touch $@

$(UV):
	$(PYTHON) -m venv "$(CACHE)/uv"
	"$(CACHE)/uv/bin/pip" install --quiet uv==0.14.0

$(OTHER_VENV)/.torch: | $(UV)
	$(WITH_UV) "$(UV)" venv --quiet --clear --python "$(OTHER_PYTHON)" "$(@D)"
	$(WITH_UV) "$(UV)" pip install --quiet --python "$(@D)" torch==$(TORCH) torchvision
	touch $@

# Compares contents, since a fresh checkout has new dates.
$(VENV)/.requirements: $(VENV)/.torch FORCE
	@cmp -s tests/requirements.txt $@ || { \
		"$(VENV)/bin/pip" install --quiet -r tests/requirements.txt && cp tests/requirements.txt $@; }

$(CACHE)/memory-runs/.requirements: $(VENV)/.torch FORCE
	@cmp -s benches/memory_runs.txt $@ || { \
		"$(VENV)/bin/pip" install --quiet --no-deps --upgrade --target "$(@D)" -r benches/memory_runs.txt && \
		cp benches/memory_runs.txt $@; }

FORCE:

# The input of `make demo`. If empty, the two sample videos are captioned.
VIDEO ?=
# The directory with GRID's clips, train.tsv and val.tsv.
GRID ?= $(or $(LIPREAD_TEST_DATA),../shared)/grid
# Videos of ordinary speech, which `make model` trains the models to reject.
NEGATIVES ?= $(or $(LIPREAD_TEST_DATA),../shared)/speech/train.tsv
CREDIT ?= The GRID audio-visual sentence corpus (Cooke, Barker, Cunningham and Shao, 2006), CC BY 4.0; \
    HDTF (Zhang, Li, Ding and Fan, 2021), CC BY 4.0; Wikitongues, CC BY; NASA, public domain
MODEL ?= grid
BENCHES ?= speech speed accuracy live endurance
# Recipes read these from the environment, so their values need no shell escaping.
export VIDEO GRID NEGATIVES CREDIT MODEL
# CUDA=1 adds libtorch's CUDA libraries to a build or an archive.
export CUDA
export PATH := $(PATH):$(HOME)/.cargo/bin

.PHONY: build audio-models demo test lint bench model ablation-regions ablation-words setup setup-cuda closedcaption dist check-install gpu-check

build: setup
	cargo build --release --locked

demo: build
	@scripts/demo.sh "$$VIDEO"

# Without a network, the downloads fail and the tests that need these models are reported as ignored,
# unless LIPREAD_REQUIRE_TEST_DATA is set.
audio-models: build
	-target/release/lipread-train download
	-target/release/lipread-train download nvidia/parakeet-ctc-0.6b

test: build audio-models closedcaption .venv/bin/ray
	cargo test --release --locked
	.venv/bin/python -m unittest discover -s tests/ray
	scripts/gpu-bundle.sh
	QUICK=1 LIBTORCH="$${LIBTORCH:-$$PWD/.libtorch/torch}" target/gpu-check/run.sh cpu

gpu-check: build
	@scripts/gpu-bundle.sh
	@echo "Unpack it on a machine with a GPU and PyTorch 2.11, and run gpu-check/run.sh"

dist: setup
	@scripts/dist.sh

check-install: setup
	scripts/check-install.sh

lint: setup .venv/bin/ray
	cargo fmt --all --check
	cargo clippy --release --locked --workspace --all-targets -- -D warnings
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

bench: build audio-models $(if $(filter speed,$(BENCHES)),target/baseline) $(if $(filter speech,$(BENCHES)),target/speech-baseline)
	cargo build --release --locked --example read-files
	LIPREAD_MODEL="$$MODEL" LIPREAD_PYTHON="$$PWD/target/baseline/bin/python" LIPREAD_TIME_LIMIT=14400 \
	    LIPREAD_SPEECH_PYTHON="$$PWD/target/speech-baseline/bin/python" \
	    cargo bench --locked $(addprefix --bench ,$(BENCHES)) -- $(ONLY)

# MediaPipe needs older NumPy and protobuf than the speech recognisers allow, so there are two environments.
target/baseline: benches/baseline/requirements.txt
target/speech-baseline: benches/baseline/speech-requirements.txt
target/baseline target/speech-baseline:
	python3 -m venv $@
	$@/bin/pip install --quiet -r $^ || { rm -rf $@; exit 1; }
	touch $@

model: build
	scripts/train-model.sh
	cargo build --release --locked

ablation-regions ablation-words: ablation-%: build
	scripts/ablate.sh $* "$$GRID" target/$@

setup:
	@scripts/setup.sh

setup-cuda:
	@CUDA=1 scripts/setup.sh

closedcaption: setup
	cargo build --locked --manifest-path examples/closedcaption/Cargo.toml --package gst-plugin-closedcaption \
	    --target-dir target/closedcaption

.venv/bin/ray:
	python3 -m venv .venv
	.venv/bin/pip install --quiet ruff==0.17.9 mypy==2.5.0 ray==2.61.0 numpy safetensors

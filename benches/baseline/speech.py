"""Transcribes audio with a Python stack, and prints the text and the CPU time as JSON.

Each input is transcribed alone, on one thread. Loading the model and decoding the audio are not
timed. ONNX Runtime and faster-whisper convert their models into --cache on first use.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray

SAMPLE_RATE = 16_000
PARAKEET = "nvidia/parakeet-tdt-0.6b-v3"
WHISPER = "openai/whisper-small"

Samples = NDArray[np.float32]
Transcriber = Callable[[Samples], str]


def decode_audio(path: Path) -> Samples:
    output_options = ["-ac", "1", "-ar", str(SAMPLE_RATE), "-f", "f32le", "-"]
    command = ["ffmpeg", "-v", "error", "-i", str(path), *output_options]
    pcm = subprocess.run(command, check=True, capture_output=True).stdout
    return np.frombuffer(pcm, np.float32).copy()


def load_parakeet(model_id: str) -> tuple[Any, Any]:
    is_ctc = transformers.AutoConfig.from_pretrained(model_id).model_type == "parakeet_ctc"
    model_class = transformers.AutoModelForCTC if is_ctc else transformers.AutoModelForTDT
    model = model_class.from_pretrained(model_id, dtype=torch.float32).eval()
    return transformers.AutoProcessor.from_pretrained(model_id), model


def load_transformers(model_id: str, _cache: Path) -> Transcriber:
    processor, model = load_parakeet(model_id)

    def transcribe(samples: Samples) -> str:
        output = model.generate(**processor(samples, sampling_rate=SAMPLE_RATE))
        tokens = getattr(output, "sequences", output)
        return str(processor.batch_decode(tokens, skip_special_tokens=True)[0])

    return transcribe


class Encoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder, self.projector = model.encoder, model.encoder_projector

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.projector(self.encoder(features).last_hidden_state)


class Predictor(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.decoder = model.decoder

    def forward(self, token: torch.Tensor, hidden: torch.Tensor, cell: torch.Tensor) -> Any:
        output, (hidden, cell) = self.decoder.lstm(self.decoder.embedding(token), (hidden, cell))
        return self.decoder.decoder_projector(output), hidden, cell


class Joint(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.head = model.joint.head

    def forward(self, encoded: torch.Tensor, predicted: torch.Tensor) -> torch.Tensor:
        return self.head(torch.relu(encoded + predicted))


def export_onnx(model_id: str, directory: Path) -> None:
    """Writes the three networks of a transducer, with their matrix products in dynamic int8."""
    from onnxruntime.quantization import QuantType, quantize_dynamic

    _, model = load_parakeet(model_id)
    config = model.config
    for layer in model.encoder.layers:
        # As matrix products, the pointwise convolutions get ONNX Runtime's fastest int8 kernel.
        for convolution in [layer.conv.pointwise_conv1, layer.conv.pointwise_conv2]:
            weight = convolution.weight.detach()[:, :, 0].T.contiguous()
            convolution.forward = lambda x, w=weight: (x.transpose(1, 2) @ w).transpose(1, 2)
    state = torch.zeros(config.num_decoder_layers, 1, config.decoder_hidden_size)
    features = torch.randn(1, 200, config.encoder_config.num_mel_bins)
    token = torch.zeros(1, 1, dtype=torch.long)
    networks: dict[str, tuple[torch.nn.Module, dict[str, torch.Tensor]]] = {
        "predictor": (Predictor(model), {"token": token, "hidden": state, "cell": state.clone()}),
        "joint": (Joint(model), {"encoded": state[:1], "predicted": state[1:]}),
        "encoder": (Encoder(model), {"features": features}),
    }
    for name, (network, inputs) in networks.items():
        with tempfile.TemporaryDirectory(dir=directory) as temp_directory:
            fp32 = f"{temp_directory}/{name}.onnx"
            axes = {"features": {1: "frames"}} if name == "encoder" else None
            options = {"input_names": list(inputs), "dynamic_axes": axes, "dynamo": False}
            torch.onnx.export(network.eval(), tuple(inputs.values()), fp32, **options)
            operators = ["MatMul", "LSTM"]
            quantize_dynamic(fp32, f"{fp32}.int8", operators, True, weight_type=QuantType.QInt8)
            Path(f"{fp32}.int8").rename(directory / f"{name}.onnx")


def load_onnx_runtime(model_id: str, cache: Path) -> Transcriber:
    import onnxruntime

    directory = cache / "onnx"
    if not (directory / "encoder.onnx").exists():
        directory.mkdir(parents=True, exist_ok=True)
        export_onnx(model_id, directory)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    encoder, predictor, joint = (
        onnxruntime.InferenceSession(directory / f"{name}.onnx", options)
        for name in ["encoder", "predictor", "joint"]
    )
    processor = transformers.AutoProcessor.from_pretrained(model_id)
    config = transformers.AutoConfig.from_pretrained(model_id)

    def run_predictor(token: int, hidden: Samples, cell: Samples) -> Any:
        return predictor.run(None, {"token": np.array([[token]]), "hidden": hidden, "cell": cell})

    def transcribe(samples: Samples) -> str:
        features = processor(samples, sampling_rate=SAMPLE_RATE)["input_features"].numpy()
        encoded = encoder.run(None, {"features": features[:, :-1]})[0]
        state = np.zeros((config.num_decoder_layers, 1, config.decoder_hidden_size), np.float32)
        predicted, hidden, cell = run_predictor(config.blank_token_id, state, state)
        tokens: list[int] = []
        frame = 0
        while frame < encoded.shape[1] and len(tokens) < 10 * encoded.shape[1]:
            inputs = {"encoded": encoded[:, frame : frame + 1], "predicted": predicted}
            logits = joint.run(None, inputs)[0].ravel()
            token = int(logits[: config.vocab_size].argmax())
            is_blank = token == config.blank_token_id
            frame += max(int(logits[config.vocab_size :].argmax()), int(is_blank))
            if not is_blank:
                tokens.append(token)
                predicted, hidden, cell = run_predictor(token, hidden, cell)
        return str(processor.batch_decode([tokens], skip_special_tokens=True)[0])

    return transcribe


def load_faster_whisper(_model_id: str, cache: Path) -> Transcriber:
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import WhisperModel

    directory = cache / "whisper-small"
    if not (directory / "tokenizer.json").exists():
        converter = TransformersConverter(WHISPER, copy_files=["tokenizer.json"])
        converter.convert(str(directory), quantization="int8", force=True)
    model = WhisperModel(str(directory), "cpu", compute_type="int8", cpu_threads=1)

    def transcribe(samples: Samples) -> str:
        segments, _ = model.transcribe(samples, language="en", beam_size=1)
        return "".join(segment.text for segment in segments)

    return transcribe


STACKS = {
    "transformers": load_transformers,
    "onnx-runtime": load_onnx_runtime,
    "faster-whisper": load_faster_whisper,
}


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stack", choices=STACKS)
    parser.add_argument("inputs", type=Path, nargs="+")
    parser.add_argument("--model", default=PARAKEET)
    parser.add_argument("--cache", type=Path, default=Path("target/baseline-models"))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    transcribe = STACKS[arguments.stack](arguments.model, arguments.cache)
    recordings = [decode_audio(path) for path in arguments.inputs]
    transcribe(recordings[0][: 2 * SAMPLE_RATE])
    start = time.process_time()
    texts = [transcribe(samples) for samples in recordings]
    cpu_seconds = time.process_time() - start
    audio_seconds = sum(map(len, recordings)) / SAMPLE_RATE
    print(json.dumps({"texts": texts, "cpu_seconds": cpu_seconds, "audio_seconds": audio_seconds}))


if __name__ == "__main__":
    main()

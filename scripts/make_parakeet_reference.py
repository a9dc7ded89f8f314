"""Writes the outputs of transformers' Parakeet models that tests/library/parakeet.rs compares with.

Run it from the repository root, with the packages of benches/baseline/speech-requirements.txt.
"""

import subprocess

import numpy as np
import torch
import transformers
from safetensors.torch import save_file

SAMPLE_RATE = 16_000
MODELS = {
    "tdt": ("nvidia/parakeet-tdt-0.6b-v3", transformers.AutoModelForTDT),
    "ctc": ("nvidia/parakeet-ctc-0.6b", transformers.AutoModelForCTC),
}


@torch.no_grad()
def main() -> None:
    command = "ffmpeg -v error -i examples/spoken-presenter.mp4 -t 3.1 -ac 1 -ar 16000 -f f32le -"
    pcm = subprocess.run(command.split(), check=True, capture_output=True).stdout
    samples = np.frombuffer(pcm, np.float32).copy()
    tensors = {"samples": torch.from_numpy(samples)}
    for head, (model_id, model_class) in MODELS.items():
        model = model_class.from_pretrained(model_id, dtype=torch.float32).eval()
        processor = transformers.AutoProcessor.from_pretrained(model_id)
        inputs = processor(samples, sampling_rate=SAMPLE_RATE)
        encoded = model.encoder(**inputs)
        output = model.generate(**inputs)
        tokens = output.sequences[0] if head == "tdt" else output[0].unique_consecutive()
        tensors[f"{head}.features"] = inputs["input_features"][inputs["attention_mask"].bool()]
        tensors[f"{head}.encoded"] = encoded.last_hidden_state[encoded.attention_mask.bool()]
        tensors[f"{head}.tokens"] = tokens[tokens != model.config.vocab_size - 1]
    save_file(tensors, "tests/models/parakeet-reference.safetensors")


if __name__ == "__main__":
    main()

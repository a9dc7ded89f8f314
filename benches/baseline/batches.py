"""Runs a recipe's network on a batch of streams in PyTorch, and prints frames per second.

Each batch advances every stream by one chunk. The layers keep no state, so the chunk's context
frames are recomputed, as in any PyTorch implementation that is not written for streaming.
"""

import argparse
import time
from pathlib import Path

import torch
from networks import WordNetwork, build_network, load_recipe, select_dtype

CHUNK_FRAMES = 12
WINDOW_HOP = 2


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--streams", type=int, default=32)
    parser.add_argument("--seconds", type=float, default=2)
    arguments = parser.parse_args()
    recipe, device = load_recipe(arguments.recipe), arguments.device
    dtype, config = select_dtype(True, device), recipe["architecture"]
    network = build_network(recipe, True, device).to(dtype).eval()
    if isinstance(network, WordNetwork):
        hop, frame_count = WINDOW_HOP, config["window"]
    else:
        dilations = [layer["dilation"] for layer in config.get("temporal", [])] or [1, 1, 1]
        hop, frame_count = CHUNK_FRAMES, CHUNK_FRAMES + 2 * sum(dilations)
    crop_size = recipe["crop_size"]
    shape = (arguments.streams, frame_count, crop_size, crop_size, recipe["channel_count"])
    crops = torch.randint(256, shape, dtype=torch.uint8, pin_memory=device != "cpu")

    def run_batch() -> None:
        network(crops.to(device, non_blocking=True).permute(0, 1, 4, 2, 3).to(dtype) / 255).cpu()

    run_batch()
    batch_count, start_time = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start_time) < arguments.seconds:
        run_batch()
        batch_count += 1
    print(round(batch_count * hop * arguments.streams / elapsed))


if __name__ == "__main__":
    main()

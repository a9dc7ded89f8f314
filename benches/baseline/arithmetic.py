"""Prints the multiply-adds per new frame of a stream for a recipe's network."""

import sys
from pathlib import Path

import torch
from networks import WordNetwork, build_network, load_recipe
from torch.utils.flop_counter import FlopCounterMode

if __name__ == "__main__":
    recipe = load_recipe(Path(sys.argv[1]))
    network = build_network(recipe, is_tuned=False).eval()
    frame = torch.zeros(1, 1, recipe["channel_count"], recipe["crop_size"], recipe["crop_size"])
    with FlopCounterMode(display=False) as counter:
        if isinstance(network, WordNetwork):
            window = recipe["architecture"]["window"]
            network.classify_windows(network.extract_features(frame).expand(-1, window, -1))
        else:
            network(frame)
    print(counter.get_total_flops() // 2)

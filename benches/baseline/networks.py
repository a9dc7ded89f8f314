"""The project's networks in idiomatic PyTorch. Weights are random, since only speed is measured.

Each takes `[batch, frames, channels, height, width]` and has the layer sizes of its recipe.
"""

import tomllib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

Recipe = dict[str, Any]
TOKEN_COUNT = 53


def create_conv2d_block(
    in_channels: int, out_channels: int, kernel: int, stride: int = 1
) -> nn.Module:
    convolution = nn.Conv2d(in_channels, out_channels, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(out_channels))


def create_conv1d_block(
    in_channels: int, out_channels: int, kernel: int, dilation: int
) -> nn.Module:
    convolution = nn.Conv1d(in_channels, out_channels, kernel, 1, "same", dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm1d(out_channels), nn.ReLU(True))


class CompactNetwork(nn.Module):
    def __init__(self, config: Recipe, size: int) -> None:
        super().__init__()
        self.spatial = nn.Sequential(nn.PixelUnshuffle(2))
        inputs, map_size, width = 16, size // 2, config["width"]
        for layer in config["spatial"]:
            convolution = create_conv2d_block(inputs, layer["channels"], 3, layer["stride"])
            self.spatial.extend([convolution, nn.ReLU(True)])
            inputs, map_size = layer["channels"], -(-map_size // layer["stride"])
        self.projection = create_conv1d_block(inputs * map_size * map_size, width, 1, 1)
        self.temporal = nn.ModuleList(
            create_conv1d_block(width, width, 3, layer["dilation"]) for layer in config["temporal"]
        )
        self.output = nn.Linear(width, TOKEN_COUNT)

    def forward(self, crops: Tensor) -> Any:
        difference = crops - crops.roll(1, 1)
        x = torch.cat([crops, crops - crops.mean(1, True), difference, difference.roll(1, 1)], 2)
        x = self.spatial(x.flatten(0, 1)).reshape(*crops.shape[:2], -1)
        x = self.projection(x.transpose(1, 2))
        for layer in self.temporal:
            x = x + functional.dropout(layer(x), 0.1, self.training)
        return self.output(x.transpose(1, 2))


class LipFaceSurrounding(nn.Module):
    """The input has nine channels: RGB for each of the three regions."""

    def __init__(self, config: Recipe) -> None:
        super().__init__()
        self.branches = nn.ModuleList(
            self.create_branch([3, *config["channels"]]) for _ in range(3)
        )
        self.output = nn.Linear(3 * config["channels"][-1], TOKEN_COUNT)

    @staticmethod
    def create_branch(channels: list[int]) -> nn.Module:
        layers = nn.Sequential()
        for index, (kernel, padding, pool) in enumerate([(6, 2, 2), (6, 2, 3), (3, 1, 3)]):
            sizes = (3, kernel, kernel), (1, 2, 2), (1, padding, padding)
            convolution = nn.Conv3d(channels[index], channels[index + 1], *sizes)
            layers.extend([convolution, nn.ReLU(True), nn.MaxPool3d((1, pool, pool))])
        return layers

    def forward(self, crops: Tensor) -> Any:
        regions = zip(self.branches, crops.transpose(1, 2).chunk(3, 1), strict=True)
        return self.output(torch.cat([branch(x).flatten(2) for branch, x in regions], 1).mT)


class HierarchicalBlock(nn.Module):
    def __init__(self, inputs: int, channels: int) -> None:
        super().__init__()
        quarter, is_downsampling = channels // 4, inputs != channels
        self.first = create_conv2d_block(inputs, channels, 3, 1 + is_downsampling)
        self.levels = nn.ModuleList(
            nn.Conv2d(quarter * (1 + (kernel > 3)), quarter, kernel, 1, kernel // 2, bias=False)
            for kernel in (3, 5, 7, 9)
        )
        self.norm = nn.BatchNorm2d(channels)
        self.shortcut = (
            create_conv2d_block(inputs, channels, 1, 2) if is_downsampling else nn.Identity()
        )

    def forward(self, x: Tensor) -> Any:
        outputs: list[Tensor] = []
        for level, part in zip(self.levels, self.first(x).relu().chunk(4, 1), strict=True):
            part = torch.cat([part, *outputs[-1:]], 1)
            # oneDNN's bf16 gradient crashes on kernel taps that cover only padding: crop them.
            radius = min(level.weight.shape[-1] // 2, part.shape[-1] - 1)
            weight = functional.pad(level.weight, [radius - level.weight.shape[-1] // 2] * 4)
            outputs.append(functional.conv2d(part, weight, padding=radius))
        return (self.norm(torch.cat(outputs, 1)) + self.shortcut(x)).relu()


class TemporalBlock(nn.Module):
    def __init__(self, inputs: int, width: int, dilation: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.ModuleList(
                create_conv1d_block(count, width // 3, kernel, dilation) for kernel in (3, 5, 7)
            )
            for count in (inputs, width)
        )
        self.shortcut = nn.Conv1d(inputs, width, 1)

    def forward(self, x: Tensor) -> Any:
        y = x
        for stage in (self.first, self.second):
            y = functional.dropout(torch.cat([layer(y) for layer in stage], 1), 0.1, self.training)
        return (y + self.shortcut(x)).relu()


class WordNetwork(nn.Module):
    def __init__(self, config: Recipe) -> None:
        super().__init__()
        stem_channels, width = config["front_end"]["channels"], config["width"]
        self.stem = nn.Sequential(
            nn.Conv3d(1, stem_channels, (5, 7, 7), (1, 2, 2), (2, 3, 3), bias=False),
            nn.BatchNorm3d(stem_channels),
            nn.ReLU(True),
        )
        channels = [stem_channels] + [stem_channels << (index // 2) for index in range(8)]
        self.resnet = nn.Sequential(
            nn.MaxPool2d(3, 2, 1), *map(HierarchicalBlock, channels, channels[1:])
        )
        inputs = [channels[-1], width, width, width]
        self.tcn = nn.Sequential(*map(TemporalBlock, inputs, [width] * 4, [1, 2, 4, 8]))
        self.heads = config["consensus"]["heads"]
        inner = self.heads * config["consensus"]["head_width"]
        self.query, self.key, self.value = (nn.Linear(width, inner) for _ in range(3))
        self.projection = nn.Linear(inner, width)
        self.output = nn.Linear(width, TOKEN_COUNT)

    def extract_features(self, crops: Tensor) -> Any:
        maps = self.stem(crops.transpose(1, 2)).transpose(1, 2).flatten(0, 1)
        return self.resnet(maps).mean((2, 3)).unflatten(0, crops.shape[:2])

    def classify_windows(self, windows: Tensor) -> Any:
        x = self.tcn(windows.mT).mT
        mean = x.mean(1, True)
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in (self.query(mean), self.key(x), self.value(x))
        )
        heads = functional.scaled_dot_product_attention(query, key, value)
        return self.output(mean[:, 0] + self.projection(heads.flatten(1)))

    def forward(self, crops: Tensor) -> Any:
        return self.classify_windows(self.extract_features(crops))


def load_recipe(path: Path) -> Recipe:
    """Returns the recipe, with the `crop_size` and `channel_count` of the network's input."""
    recipe = tomllib.loads(path.read_text())
    crops = recipe.get("crops") or [recipe["crop"]]
    return recipe | {"crop_size": crops[0]["size"], "channel_count": 1 if len(crops) == 1 else 9}


def build_network(recipe: Recipe, is_tuned: bool, device: str = "cpu") -> nn.Module:
    config = recipe["architecture"]
    network: nn.Module
    match config["kind"]:
        case "compact":
            network = CompactNetwork(config, recipe["crop_size"])
        case "lfs":
            network = LipFaceSurrounding(config)
        case _:
            network = WordNetwork(config)
    layouts = {4: torch.channels_last, 5: torch.channels_last_3d} if is_tuned else {}
    for weight in network.parameters():
        weight.data = weight.data.contiguous(
            memory_format=layouts.get(weight.dim(), torch.contiguous_format)
        )
    return network.to(device)


def select_dtype(is_tuned: bool, device: str = "cpu") -> torch.dtype:
    """Returns bf16 if `is_tuned` and `device` supports it natively, and otherwise fp32."""
    has_native_bf16 = device != "cpu" or "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    return torch.bfloat16 if is_tuned and has_native_bf16 else torch.float32

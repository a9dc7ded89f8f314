"""Trains a recipe's network in PyTorch, and prints frames per second.

The batch size and the optimiser are the recipe's. The augmentation is the core of lipread-train's,
without occlusion patches, splicing and speed perturbation. The crops are noise, since only speed is
measured.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import torch
from networks import TOKEN_COUNT, Recipe, WordNetwork, build_network, load_recipe, select_dtype
from torch import Tensor, nn
from torch.nn import functional

WARM_UP_STEPS = 2
STORED_FRAMES = 1000


def augment_clip(clip: Tensor, crop_size: int) -> Tensor:
    """Applies an affine warp, gamma, noise and standardisation to uint8 `[frames, C, H, W]`."""
    warp = torch.eye(2, 3) * crop_size / clip.shape[-1] + 0.05 * torch.randn(2, 3)
    grid = functional.affine_grid(warp[None], [1, 1, crop_size, crop_size], align_corners=False)
    x = functional.grid_sample(clip.flatten(0, 1)[None] / 255, grid, align_corners=False)
    x = x.view(*clip.shape[:2], crop_size, crop_size) ** (0.5 + torch.rand(1))
    if torch.rand(1) < 0.4:
        x += 0.02 * torch.rand_like(x)
    deviation, mean = torch.std_mean(x, (1, 2, 3), keepdim=True)
    return (x - mean) / deviation


def compute_loss(network: nn.Module, batch: Tensor, recipe: Recipe) -> Any:
    batch_size, frame_count = batch.shape[:2]
    if isinstance(network, WordNetwork):
        windows = network.extract_features(batch).unfold(1, recipe["architecture"]["window"], 1).mT
        indices = torch.randint(windows.shape[1], [recipe["windows"]["per_row"]])
        logits = network.classify_windows(windows[:, indices].flatten(0, 1)).float()
        return functional.cross_entropy(
            logits, torch.randint(TOKEN_COUNT, [len(logits)]).to(batch.device)
        )
    log_probs = network(batch).float().log_softmax(2).transpose(0, 1)
    targets = torch.randint(1, TOKEN_COUNT, (batch_size, frame_count // 10)).to(batch.device)
    return functional.ctc_loss(
        log_probs, targets, (frame_count,) * batch_size, (frame_count // 10,) * batch_size
    )


@torch.no_grad()
def apply_muon_step(
    matrices: list[nn.Parameter], momenta: list[Tensor], dtype: torch.dtype
) -> None:
    """`torch.optim.Muon` rejects convolution weights, and uses bf16 even where it is emulated."""
    for matrix, momentum in zip(matrices, momenta, strict=True):
        assert matrix.grad is not None
        update = matrix.grad.lerp(momentum.lerp_(matrix.grad, 0.1), 0.9).flatten(1).to(dtype)
        is_tall = update.shape[0] > update.shape[1]
        x = (update.T if is_tall else update) / (update.norm() + 1e-12)
        for _ in range(5):
            gram = x @ x.T
            x = x.addmm(gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
        matrix.mul_(0.9997).sub_((x.T if is_tall else x).reshape_as(matrix), alpha=0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("--tuned", action="store_true", help="mixed precision, channels last")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=20)
    arguments = parser.parse_args()
    recipe, device = load_recipe(arguments.recipe), arguments.device
    if device == "cpu":
        torch.set_num_threads(1)
    network = build_network(recipe, arguments.tuned, device)
    dtype = select_dtype(arguments.tuned, device)
    config = {"batch": 4, "row_frames": 128, "optimizer": "muon"} | recipe["training"]
    uses_muon = config["optimizer"] == "muon"
    parameters = dict(network.named_parameters())
    muon_names = {name for name in parameters if uses_muon and "output" not in name}
    muon_names = {name for name in muon_names if parameters[name].dim() > 1}
    matrices = [weight for name, weight in parameters.items() if name in muon_names]
    adam_parameters = [weight for name, weight in parameters.items() if name not in muon_names]
    momenta = [torch.zeros_like(matrix) for matrix in matrices]
    adam = torch.optim.AdamW(adam_parameters, fused=arguments.tuned)

    crop_size, frame_count = recipe["crop_size"], config["row_frames"]
    stored_size = crop_size * 4 // 3 if recipe["channel_count"] == 1 else crop_size
    shape = (STORED_FRAMES, recipe["channel_count"], stored_size, stored_size)
    stored_frames = torch.randint(256, shape, dtype=torch.uint8)
    for step in range(WARM_UP_STEPS + arguments.steps):
        if step == WARM_UP_STEPS:
            start_time = time.perf_counter()
        starts = torch.randint(STORED_FRAMES - frame_count, [config["batch"]]).tolist()
        clips = (stored_frames[start : start + frame_count] for start in starts)
        batch = torch.stack([augment_clip(clip, crop_size) for clip in clips])
        with torch.autocast(device, dtype, enabled=dtype != torch.float32):
            loss = compute_loss(network, batch.to(device), recipe)
        loss.backward()
        adam.step()
        apply_muon_step(matrices, momenta, dtype)
        network.zero_grad()
    loss.item()
    elapsed = time.perf_counter() - start_time
    print(round(arguments.steps * config["batch"] * frame_count / elapsed))


if __name__ == "__main__":
    main()

"""Runs lip recognition with OpenCV, MediaPipe and PyTorch, and prints frames per CPU second."""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import mediapipe
import numpy as np
import torch
from networks import Recipe, WordNetwork, build_network, load_recipe, select_dtype

LIP_LANDMARKS = [61, 39, 37, 0, 267, 269, 291, 405, 314, 17, 84, 181]
JAW_AND_BROW_LANDMARKS = [162, 234, 58, 136, 148, 152, 377, 365, 288, 454, 389, 71, 105, 334, 301]
CHUNK_FRAMES = 75
WINDOW_HOP = 2


def track_faces(video: Path, mesh: Any) -> Iterator[tuple[Any, Any]]:
    capture = cv2.VideoCapture(str(video), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    while (decoded := capture.read())[0]:
        frame = cv2.cvtColor(decoded[1], cv2.COLOR_BGR2RGB)
        for face in mesh.process(frame).multi_face_landmarks or []:
            yield frame, face.landmark


def extract_crops(frame: Any, landmarks: Any, recipe: Recipe) -> Any:
    def crop_bounding_box(indices: list[int]) -> Any:
        points = np.array([(landmarks[index].x, landmarks[index].y) for index in indices])
        left, top, width, height = cv2.boundingRect((points * frame.shape[1::-1]).astype("f4"))
        return frame[max(top, 0) : top + height, max(left, 0) : left + width]

    size = (recipe["crop_size"], recipe["crop_size"])
    if recipe["channel_count"] == 1:
        lips = cv2.resize(crop_bounding_box(LIP_LANDMARKS), size)
        return cv2.cvtColor(lips, cv2.COLOR_RGB2GRAY)[..., None]
    regions = crop_bounding_box(LIP_LANDMARKS), crop_bounding_box(JAW_AND_BROW_LANDMARKS), frame
    return cv2.merge([cv2.resize(region, size) for region in regions])


def run_inference(
    faces: Iterator[tuple[Any, Any]], recipe: Recipe, network: Any, is_tuned: bool
) -> int:
    """Runs a word network on a window every `WINDOW_HOP` frames, and any other on whole chunks.

    Returns the sum of the hops, which excludes the frames that fill the first window.
    """
    window_length = recipe["architecture"].get("window", CHUNK_FRAMES)
    hop = WINDOW_HOP if isinstance(network, WordNetwork) else window_length
    dtype, queued_crops, frame_count = select_dtype(is_tuned), [], 0
    for frame, landmarks in faces:
        queued_crops.append(extract_crops(frame, landmarks, recipe))
        if len(queued_crops) == window_length:
            clip = torch.from_numpy(np.stack(queued_crops))[None].permute(0, 1, 4, 2, 3)
            network((clip if is_tuned else clip.contiguous()).to(dtype) / 255).argmax(-1)
            del queued_crops[:hop]
            frame_count += hop
    return frame_count


@torch.inference_mode()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("recipe", type=Path, nargs="?", help="without one, faces are only tracked")
    parser.add_argument("--tuned", action="store_true", help="bf16, channels last")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    recipe = arguments.recipe and load_recipe(arguments.recipe)
    network = (
        recipe and build_network(recipe, arguments.tuned).to(select_dtype(arguments.tuned)).eval()
    )
    with mediapipe.solutions.face_mesh.FaceMesh() as mesh:
        start_time = time.process_time()
        faces = track_faces(arguments.video, mesh)
        frame_count = (
            run_inference(faces, recipe, network, arguments.tuned)
            if recipe
            else sum(1 for _ in faces)
        )
        print(frame_count / (time.process_time() - start_time))


if __name__ == "__main__":
    main()

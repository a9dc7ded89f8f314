#!/usr/bin/env python3
"""Subtitles an archive on a Ray cluster: ray_archive.py ARCHIVE OUT_DIR [lipread-subtitle's flags]

Every node needs lipread-subtitle on its PATH, and both directories at the same paths. RAY_ADDRESS
names the cluster. If a node fails, its video is retried on another. A rerun skips finished videos.
"""

import subprocess
import sys
from pathlib import Path

import ray

VIDEO_EXTENSIONS = (
    "3gp asf avi dv flv m2ts m4v mkv mov mp4 mpeg mpg mts mxf ogv ts vob webm wmv".split()
)


@ray.remote(num_cpus=1, max_retries=3, retry_exceptions=True)
def subtitle_video(video: Path, output_directory: Path, flags: list[str]) -> tuple[bool, str]:
    command = ["lipread-subtitle", "--jobs=1", f"--out-dir={output_directory}", *flags, str(video)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    # Exit status 1 (an invalid video) is deterministic, so only termination by a signal is retried.
    if result.returncode < 0:
        result.check_returncode()
    return result.returncode == 0, (result.stderr if result.returncode else result.stdout)


def is_video(path: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in path.parts)
    return (
        path.suffix[1:].lower() in VIDEO_EXTENSIONS
        and not is_hidden
        and ".captioned." not in path.name
    )


def main(archive: Path, output_directory: Path, flags: list[str]) -> int:
    videos = sorted(filter(is_video, (path.relative_to(archive) for path in archive.rglob("*"))))
    if not videos:
        sys.exit(f"{archive} holds no videos")
    ray.init()
    tasks = {
        subtitle_video.remote(archive / name, output_directory / name.parent, flags): name
        for name in videos
    }
    failure_count = 0
    for task, name in tasks.items():
        try:
            succeeded, report = ray.get(task)
        except ray.exceptions.RayError as error:
            succeeded, report = False, f"{name}: {error}"
        failure_count += not succeeded
        print(report.partition("\n")[0].removeprefix("[1/1] "), flush=True)
    print(f"{len(videos) - failure_count} done, {failure_count} failed")
    return int(failure_count > 0)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), sys.argv[3:]))

"""The Ray example on a local cluster of two workers, one of which is killed."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path
from unittest import mock

REPOSITORY = Path(__file__).resolve().parents[2]
os.environ["PATH"] = f"{REPOSITORY / 'target/release'}:{os.environ['PATH']}"
# The second variable keeps Ray on the loopback interface.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")

from ray.cluster_utils import Cluster  # noqa: E402


class ArchiveTest(unittest.TestCase):
    def test_every_video_is_subtitled_after_a_worker_failure(self):
        directory = Path(self.enterContext(tempfile.TemporaryDirectory()))
        archive, output_directory = directory / "archive", directory / "out"
        names = [Path(f"{day}/{number}.mp4") for day in ("mon", "tue") for number in range(5)]
        for name in names:
            (archive / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / "examples/drawn-presenter.mp4", archive / name)
        (archive / "broken.mp4").write_text("not a video")

        # Ray's API server queries the cloud metadata service, and is not needed.
        self.enterContext(mock.patch("ray._private.node.Node.start_api_server"))
        cluster = Cluster()
        self.addCleanup(cluster.shutdown)
        _, failing_node, _ = (cluster.add_node(num_cpus=cpus) for cpus in (0, 1, 1))
        example = subprocess.Popen(
            [sys.executable, REPOSITORY / "examples/ray_archive.py", archive, output_directory],
            env={**os.environ, "RAY_ADDRESS": cluster.address},
            stdout=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(example.kill)
        deadline = time.monotonic() + 120
        while len(list(output_directory.rglob("*.srt"))) < 2 and example.poll() is None:
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.02)
        self.assertLess(len(list(output_directory.rglob("*.srt"))), len(names))
        cluster.remove_node(failing_node, allow_graceful=False)

        report, _ = example.communicate(timeout=180)
        self.assertEqual(example.returncode, 1)
        self.assertRegex(report, r"cannot subtitle .*broken\.mp4")
        self.assertIn("10 done, 1 failed", report)
        for name in names:
            self.assertIn(
                "place red at g nine now", (output_directory / name).with_suffix(".srt").read_text()
            )

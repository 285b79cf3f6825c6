"""The image worker with a hub backbone, beside scikit-learn's logistic regression on the same features.

    python scripts/benchmarks/image_quality.py TRAIN_FOLDER TEST_FOLDER

It needs the extra `hub`. Each folder has a subfolder for each class. One pass is the time that transformers
takes from the training files to their features, once it is imported and the backbone is loaded.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.linear_model import LogisticRegression


def clocks() -> Any:
    """Seconds by the clock, and of CPU."""
    return np.array([time.monotonic(), sum(os.times()[:4])])


def features(folder: Path, processor: Any, model: Any) -> tuple[Any, list[str]]:
    paths, parts = sorted(folder.glob("*/*")), []
    for start in range(0, len(paths), 16):
        images = [Image.open(path).convert("RGB") for path in paths[start : start + 16]]
        with torch.inference_mode():
            parts.append(model(**processor(images, return_tensors="pt")).pooler_output.flatten(1).numpy())
    return np.concatenate(parts), [path.parent.name for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--backbone", default="facebook/dinov2-small")
    options = parser.parse_args()
    processor = transformers.AutoImageProcessor.from_pretrained(options.backbone)
    model = transformers.AutoModel.from_pretrained(options.backbone)
    start = clocks()
    training = features(options.train, processor, model)
    print("One pass: {:.0f} s, CPU {:.0f} s".format(*clocks() - start), flush=True)
    head = LogisticRegression(max_iter=2000).fit(*training)
    print(f"scikit-learn: {head.score(*features(options.test, processor, model)):.3f}", flush=True)

    with tempfile.TemporaryDirectory() as store:

        def isorun(*arguments: Any) -> Any:
            command = [sys.executable, "-m", "isorun", *arguments, "--store", store, "--json", "--quiet"]
            return json.loads(subprocess.check_output(command))

        start, backbone = clocks(), f"backbone=hf:{options.backbone}"
        isorun("run", "image", "--data", options.train, "-p", backbone, "--folds", "5", "--name", "model")
        print("Five folds: {:.0f} s, CPU {:.0f} s".format(*clocks() - start), flush=True)
        print(f"isorun: {isorun('evaluate', 'model', options.test)['metrics']['accuracy']:.3f}")


if __name__ == "__main__":
    main()

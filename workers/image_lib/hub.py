"""`-p backbone=hf:NAME`: a frozen backbone from the Hugging Face hub, under a logistic regression.

Only the job that computes the features imports transformers and PyTorch.
"""

from __future__ import annotations

import importlib
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps

from .dataset import Dataset, Rows
from .decoding import Tones, for_each, load
from .labels import Floats, Preprocessing
from .messages import ImageError, Progress, quote
from .settings import NOT_FOR_HUB, Settings
from .shared import say

if TYPE_CHECKING:
    from isorun import Job

FOLDER = "backbone"
HEAD = "head.npz"

Predictor = Callable[[Sequence[Path]], tuple[Any, list[str]]]
"""From files to their probabilities, and why each cannot be read."""

_FILES = ("config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json")
_DECODED_SIDE = 1024
_ABSENT = -30.0  # The logit of a class that a fold's training images lack.


def find(job: Job, settings: Settings) -> Path:
    """The folder of the backbone's files. A run asks the hub once, so that all its jobs get one revision."""
    _require_extra()
    if job.data is None:
        raise ImageError("A backbone from the hub is for images of your own. Give their folder as --data.")
    if unused := [key for key in NOT_FOR_HUB if job.params.get(key) is not None]:
        job.warn(
            f"a backbone from the hub has no use for {', '.join(unused)}; its head has only l2", "unused"
        )
    name = settings.hub or ""
    local = Path(name).expanduser()
    folder = (
        local.absolute()
        if local.is_dir()
        else Path(job.cache(f"hub {name}", lambda: _download(name), shared=True))
    )
    for pattern in _FILES[:3]:
        if not any(folder.glob(pattern)):
            raise ImageError(
                f"{quote(name)} has no {pattern}. Name a vision model of transformers that has safetensors "
                "weights, such as hf:facebook/dinov2-small, or a folder that save_pretrained wrote for a "
                "model and its image processor."
            )
    return folder


def fit(
    job: Job, dataset: Dataset, settings: Settings, folder: Path, rows: Rows, val: Rows
) -> tuple[Floats, int]:
    """Save the backbone and a head. Return the probabilities for `val`, and the batch size."""
    from sklearn.linear_model import LogisticRegression

    files = sorted(file for pattern in _FILES for file in folder.glob(pattern))
    state = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    batch_size = job.batch_size(16)

    def features(view: Callable[[Image.Image, int], Image.Image], name: str) -> Any:
        key = f"features {name} {state} {dataset.digest}"
        return job.cache(key, lambda: _features(_Backbone(folder), dataset, view, batch_size), shared=True)

    plain = features(lambda image, _: image, "plain")
    views = [plain]
    if settings.flip:
        views.append(features(lambda image, _: ImageOps.mirror(image), "mirrored"))
    if settings.shift:
        views.append(
            features(lambda image, row: _shifted(image, settings.shift, row), f"shift {settings.shift}")
        )
    x, y = np.concatenate([view[rows] for view in views], dtype=float), np.tile(dataset.y[rows], len(views))
    weights, bias = np.zeros((x.shape[1], len(dataset.classes))), np.full(len(dataset.classes), _ABSENT)
    bias[y] = 0
    if len(set(y)) > 1:
        mean = x.mean(axis=0)  # Centred features give the same model in fewer steps.
        head = LogisticRegression(C=1 / (settings.l2 * len(views)), max_iter=2000).fit(x - mean, y)
        scored = head.classes_[-len(head.coef_) :]  # Of two classes, the first keeps a logit of 0.
        weights[:, scored], bias[scored] = head.coef_.T, head.intercept_ - head.coef_ @ mean
    np.savez(job.dir / HEAD, weights=weights, bias=bias)
    (job.dir / FOLDER).mkdir(exist_ok=True)
    for file in files:
        _keep(file, job.dir / FOLDER / file.name, share=not Path(settings.hub or "").expanduser().is_dir())
    return _softmax(plain[val] @ weights + bias), batch_size


def predictor(folder: Path, saved: Preprocessing) -> Predictor:
    _require_extra()
    backbone = _Backbone(folder / FOLDER)
    with np.load(folder / HEAD) as head:
        weights, bias = head["weights"], head["bias"]

    def run(paths: Sequence[Path]) -> tuple[Floats, list[str]]:
        features, reasons = backbone.read(paths, saved.tones, lambda image, _: image)
        return _softmax(features @ weights + bias), reasons

    return run


class _Backbone:
    def __init__(self, folder: Path) -> None:
        import transformers

        # By name, since isorun would otherwise load PyTorch for every job of this worker.
        self._torch = importlib.import_module("torch")
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        options = {"local_files_only": True, "trust_remote_code": False}
        try:
            self._processor = transformers.AutoImageProcessor.from_pretrained(folder, **options)
            model, loaded = transformers.AutoModel.from_pretrained(
                folder, output_loading_info=True, **options
            )
        except MemoryError:
            raise
        except Exception as error:  # transformers and safetensors have many kinds.
            raise ImageError(
                f"transformers cannot load {quote(folder)}: {' '.join(str(error).split())[:300]}"
            ) from None
        # What the files lack starts at random. A classifier's often lack the pooler, so that is not used.
        if lacking := sorted(key for key in loaded["missing_keys"] if "pooler" not in key):
            raise ImageError(f"{quote(folder)} lacks weights, such as {lacking[0]}. Name another backbone.")
        self._pooled = not loaded["missing_keys"]
        self._device = "cuda" if self._torch.cuda.is_available() else "cpu"
        self._model = getattr(model, "vision_model", model).float().eval().to(self._device)

    def read(
        self, paths: Sequence[Path], tones: Tones, view: Callable[[Image.Image, int], Image.Image]
    ) -> tuple[Any, list[str]]:
        """A vector for each file, and why it cannot be read."""
        inputs: list[Any] = [None] * len(paths)

        def prepare(image: Image.Image) -> Any:
            return self._processor(image, return_tensors="pt", input_data_format="channels_last")[
                "pixel_values"
            ]

        def fill(row: int) -> None:
            inputs[row] = prepare(view(tones.as_rgb(load(paths[row], _DECODED_SIDE)), row))

        reasons = for_each(paths, fill)
        inputs = [prepare(Image.new("RGB", (64, 64))) if each is None else each for each in inputs]
        alike = len({each.shape for each in inputs}) == 1
        batches = [self._torch.cat(inputs)] if alike else inputs
        return np.concatenate([self._vectors(batch) for batch in batches]), reasons

    def _vectors(self, batch: Any) -> Any:
        with self._torch.inference_mode():
            outputs = self._model(pixel_values=batch.to(self._device))
        if self._pooled and outputs.get("pooler_output") is not None:
            return outputs["pooler_output"].flatten(1).cpu().numpy()
        hidden = outputs["last_hidden_state"].cpu().numpy()
        if hidden.ndim == 4:
            return hidden.mean(axis=(2, 3))
        return hidden.mean(axis=1) if self._pooled else hidden[:, 0]  # A classifier reads the first token.


def _features(
    backbone: _Backbone, dataset: Dataset, view: Callable[[Image.Image, int], Image.Image], batch_size: int
) -> Any:
    rows, parts = np.flatnonzero(dataset.y >= 0), []
    progress = Progress("Computed the features of", len(rows))
    for start in range(0, len(rows), batch_size):
        batch = rows[start : start + batch_size]
        paths = [dataset.paths[row] for row in batch]
        vectors, reasons = backbone.read(paths, dataset.tones, view)
        for path, reason in zip(paths, reasons, strict=True):
            if reason:
                raise ImageError(f"The backbone cannot read {quote(path)}: {reason}. Replace or remove it.")
        parts.append(vectors)
        progress.reached(start + len(batch))
    features = np.zeros((len(dataset.y), parts[0].shape[1]), np.float32)
    features[rows] = np.concatenate(parts)
    return features


def _shifted(image: Image.Image, shift: float, seed: int) -> Image.Image:
    """With a strip of that width cut from one side, and one from the top or the bottom."""
    left, top = shift * (seed % 2), shift * (seed // 2 % 2)
    width, height = image.size
    return image.crop((left * width, top * height, (left + 1 - shift) * width, (top + 1 - shift) * height))


def _softmax(logits: Floats) -> Floats:
    shares = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(shares / shares.sum(axis=1, keepdims=True))


def _keep(source: Path, copy: Path, share: bool) -> None:
    """The hub's cache never rewrites a file, so all folds can share its weights by a hard link."""
    copy.unlink(missing_ok=True)
    if share and source.suffix == ".safetensors":
        with suppress(OSError):
            return os.link(source.resolve(), copy)
    shutil.copyfile(source, copy)
    return None


def _require_extra() -> None:
    if not (find_spec("transformers") and find_spec("torch")):
        raise ImageError(
            "A backbone from the hub needs transformers and PyTorch, which are the extra 'hub'. "
            "Install them with: pip install transformers torch"
        )


def _download(name: str) -> str:
    import huggingface_hub

    say(f"Fetching {name} from the Hugging Face hub, unless its cache has it")
    try:
        return str(huggingface_hub.snapshot_download(name, allow_patterns=list(_FILES)))
    except Exception as error:  # It passes on those of its HTTP library.
        raise ImageError(
            f"There is no folder {quote(name)}, and it cannot be fetched from the Hugging Face hub "
            f"({type(error).__name__}: {' '.join(str(error).split())[:200]}). Check the name and the "
            "network. Without one, run `hf download NAME --local-dir DIR` elsewhere, copy DIR here, and give "
            "-p backbone=hf:DIR."
        ) from None

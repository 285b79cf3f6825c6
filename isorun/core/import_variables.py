"""Environment variables that libraries read once, at import, so that a forked child cannot change them."""

from __future__ import annotations

from isorun.core import secrets

_NATIVE = ("numpy", "torch", "tensorflow", "jax")
# The start of a variable's name, and the packages that read such variables.
_FAMILIES: dict[tuple[str, ...], tuple[str, ...]] = {
    ("KERAS_",): ("keras", "tf_keras"),
    ("TF_", "TF2_", "GLOG_", "GRPC_", "PROTOCOL_BUFFERS_"): ("tensorflow",),
    ("TF_CPP_", "TPU_", "LIBTPU_", "CLOUD_TPU_", "XLA_FLAGS"): ("tensorflow", "jax"),
    ("JAX_",): ("jax",),
    ("TORCH_", "TORCHDYNAMO_", "TORCHINDUCTOR_", "PYTORCH_", "ATEN_"): ("torch",),
    ("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "GOTO_", "BLIS_", "VECLIB_"): _NATIVE,
    ("ONEDNN_", "DNNL_", "CUDA_MODULE_LOADING"): ("tensorflow", "torch", "jax"),
    ("HF_", "HUGGINGFACE_", "HUGGING_FACE_", "TRANSFORMERS_", "USE_T", "XDG_CACHE_HOME"): ("transformers",),
    ("NPY_", "NUMPY_"): ("numpy",),
    ("SCIPY_",): ("scipy",),
    ("PANDAS_",): ("pandas",),
    ("SKLEARN_",): ("sklearn",),
    ("JOBLIB_MULTIPROCESSING", "LOKY_PICKLER"): ("joblib",),
    ("NUMEXPR_",): ("numexpr",),
    ("ARROW_", "PYARROW_"): ("pyarrow",),
    ("HDF5_", "H5PY_"): ("h5py",),
    ("PILLOW_",): ("PIL",),
    ("TQDM_",): ("tqdm",),
    ("MPLBACKEND", "MPLCONFIGDIR", "MATPLOTLIBRC"): ("matplotlib",),
}
# Members of those families that are known to be read later, and so need no new interpreter.
_READ_ON_USE = (
    "TF_CONFIG",
    "TF_CUDNN_DETERMINISTIC",
    "TF_DETERMINISTIC_OPS",
    "TF_FORCE_GPU_ALLOW_GROWTH",
    "TF_GPU_ALLOCATOR",
    "TF_GPU_THREAD_",
    "TF_NUM_INTEROP_THREADS",
    "TF_NUM_INTRAOP_THREADS",
    "TF_XLA_FLAGS",
    "TORCH_HOME",
    "TPU_NAME",
)
_NOT_FOR_LIBRARIES = ("ISORUN_", "CUDA_VISIBLE_", "PYTHON", "LD_", "DYLD_", "MALLOC_", "LC_", "LANG", "TZ")
# These set such variables for their own use while they load, which is no request of the worker's.
SELF_CONFIGURING = frozenset(
    {*(name for names in _FAMILIES.values() for name in names), "jaxlib", "threadpoolctl"}
    | {
        "lightning",
        "lightning_fabric",
        "pytorch_lightning",
        "transformers",
        "accelerate",
        "xgboost",
        "lightgbm",
    }
)


def may_be_read(variable: str, value: str) -> bool:
    """Return whether a library might read it at import, and it is neither a secret nor the interpreter's."""
    others = (*_READ_ON_USE, *_NOT_FOR_LIBRARIES)
    return bool(readers(variable)) or not (variable.startswith(others) or secrets.found_in({variable: value}))


def readers(variable: str) -> set[str]:
    """Return the packages that read `variable` at import. For most variables there are none."""
    if variable.startswith(_READ_ON_USE):
        return set()
    return {name for starts, names in _FAMILIES.items() if variable.startswith(starts) for name in names}

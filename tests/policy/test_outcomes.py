"""Endings are named from evidence. The messages are worded as the frameworks word them."""

import signal

import pytest

from isorun.core.protocol import Ending, Returned
from isorun.core.records import Attempt
from isorun.core.settings import Settings
from isorun.policy.outcomes import judge

EXHAUSTED = "ResourceExhaustedError"
TENSOR = (
    "OOM when allocating tensor with shape[512,64,224,224] and type float on /job:localhost/replica:0/task:0"
)
GPU_OOM = f"{TENSOR}/device:GPU:0 by allocator GPU_0_bfc"
HARMLESS = (
    "12/50 [====>...] - loss: 0.7W bfc_allocator.cc:310] Allocator (GPU_0_bfc) ran out of memory trying to "
    "allocate 2.29GiB with freed_by_count=0. The caller indicates that this is not a failure, but this may "
    "mean that there could be performance gains if more memory were available.\n"
    "W cpu_allocator_impl.cc:83] Allocation of 602112000 exceeds 10% of free system memory.\n"
)
CUDNN = ("FailedPreconditionError", "DNN library initialization failed. Look at the errors above.")

RAISED = [
    (EXHAUSTED, GPU_OOM, "gpu", "device_oom"),
    (EXHAUSTED, f"{TENSOR}/device:CPU:0 by allocator mklcpu", "gpu", "host_oom"),
    (EXHAUSTED, f"{TENSOR}/device:CPU:0 by allocator gpu_host_bfc", "gpu", "host_oom"),
    (EXHAUSTED, "Out of memory while trying to allocate 1610612736 bytes.", "gpu", "device_oom"),
    (EXHAUSTED, "Out of memory while trying to allocate 1610612736 bytes.", "cpu", "host_oom"),
    (EXHAUSTED, "failed to allocate memory [Op:AddV2]", "gpu", "device_oom"),
    (EXHAUSTED, "/data/rooms/17.png; Too many open files", "gpu", "exception"),
    (EXHAUSTED, "/runs/model.index; No space left on device", "gpu", "exception"),
    ("InternalError", "Failed copying input tensor: Dst tensor is not initialized.", "gpu", "device_oom"),
    ("XlaRuntimeError", "RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm.", "tpu", "device_oom"),
    ("ValueError", "RESOURCE_EXHAUSTED: Error allocating device buffer: 2.00G", "tpu", "device_oom"),
    ("JaxRuntimeError", "RESOURCE_EXHAUSTED: Out of memory allocating 8000000000 bytes.", "cpu", "host_oom"),
    ("OutOfMemoryError", "CUDA out of memory. Tried to allocate 20.00 MiB.", "gpu", "device_oom"),
    ("OutOfMemoryError", "Allocation on device", "gpu", "device_oom"),
    ("RuntimeError", "CUDA error: out of memory", "gpu", "device_oom"),
    ("RuntimeError", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate", "gpu", "device_oom"),
    (
        "RuntimeError",
        "DefaultCPUAllocator: can't allocate memory: you tried to allocate 4",
        "gpu",
        "host_oom",
    ),
    ("_ArrayMemoryError", "Unable to allocate 7.28 TiB for an array with shape (9, 9)", "gpu", "host_oom"),
    ("OSError", "[Errno 12] Cannot allocate memory", "cpu", "host_oom"),
    ("UnavailableError", "Socket closed", "tpu", "device_lost"),
    ("InvalidArgumentError", "Unable to find a context_id matching the specified one", "tpu", "device_lost"),
    ("RuntimeError", "ABORTED: The TPU is already in use by process with pid 7", "tpu", "device_lost"),
    ("InternalError", "cudaSetDevice() on GPU:0 failed. Status: out of memory", "gpu", "device_oom"),
    (
        "InternalError",
        "CUDA runtime implicit initialization on GPU:1 failed. Status: out of memory",
        "gpu",
        "device_oom",
    ),
    ("InternalError", "cudaSetDevice() on GPU:0 failed. Status: invalid device ordinal", "gpu", "exception"),
    ("InternalError", "cudaGetDevice() failed. Status: out of memory", "gpu", "device_oom"),
    (
        "JaxRuntimeError",
        "RESOURCE_EXHAUSTED: Error loading program 'jit_train_step': Attempting to reserve 9.62G at the "
        "bottom of memory. That was not possible. There are 7.14G free, 0B reserved, and 7.14G reservable.",
        "tpu",
        "device_oom",
    ),
    ("XlaRuntimeError", "Attempting to allocate 4.00G. That was not possible.", "tpu", "device_oom"),
    ("RuntimeError", "cuda runtime error (2) : out of memory at THCGeneral.cpp:50", "gpu", "device_oom"),
    ("RuntimeError", "CUDA driver error: out of memory", "gpu", "device_oom"),
    ("RuntimeError", "cuFFT error: CUFFT_ALLOC_FAILED", "gpu", "device_oom"),
    ("DistBackendError", "NCCL error. Last error: Cuda failure 2 'out of memory'", "gpu", "device_oom"),
    ("JaxRuntimeError", "INTERNAL: operation gpuMalloc(&p, n) failed: out of memory", "gpu", "device_oom"),
    (
        "RuntimeError",
        "TPU initialization failed: open(/dev/vfio/0): Device or resource busy",
        "tpu",
        "device_lost",
    ),
    ("RuntimeError", "open(/dev/accel0): Operation not permitted", "tpu", "device_lost"),
    ("OSError", "[Errno 16] Device or resource busy: '/data/.nfs0001'", "tpu", "exception"),
    ("ConnectionError", "Socket closed", "cpu", "exception"),
    ("ValueError", "Incompatible shapes: [32,10] vs. [32,1]", "gpu", "exception"),
    ("KeyError", "'memory'", "cpu", "exception"),
]


def judged(device="cpu", **evidence):
    attempt = Attempt(1, device=device)
    judge(attempt, Ending("token", **evidence), Settings(max_memory=1 << 30, stall_timeout=300))
    return attempt


def raised(*chain):
    return Returned(
        "raised", errors=[{"type": kind, "types": [kind], "message": text} for kind, text in chain]
    )


@pytest.mark.parametrize(("kind", "message", "device", "outcome"), RAISED)
def test_exceptions_are_named_whatever_harmless_warnings_came_before(kind, message, device, outcome):
    attempt = judged(device, returned=raised((kind, message)), exit_code=1, log_tail=HARMLESS)
    assert attempt.outcome == outcome
    assert attempt.disk_full == ("No space" in message)
    assert attempt.message.startswith("probably") == ("Dst tensor" in message)


def test_pytorchs_assertion_on_mig_is_probably_out_of_memory():
    text = 'NVML_SUCCESS == r INTERNAL ASSERT FAILED at "c10/cuda/CUDACachingAllocator.cpp":830'
    attempt = judged("gpu", returned=raised(("RuntimeError", text)), exit_code=1)
    assert attempt.outcome == "device_oom" and attempt.message.startswith("probably out of memory")


def test_the_cause_is_found_deep_in_the_chain_and_behind_a_page_of_frames():
    frames = "Graph execution error:\n\nDetected at node x defined at:\n" + '  File "a.py", line 1\n' * 90
    attempt = judged(returned=raised(("RuntimeError", "in layer"), (EXHAUSTED, frames + GPU_OOM)))
    assert (attempt.outcome, attempt.message) == ("device_oom", f"{EXHAUSTED}: {GPU_OOM}")
    assert attempt.allocation == "allocating tensor with shape[512,64,224,224]"


@pytest.mark.parametrize(
    ("log", "outcome"),
    [
        ("Memory usage: 10289152 bytes free, 25438126080 bytes total.", "device_oom"),
        ("Memory usage: 17179869184 bytes free, 25438126080 bytes total.", "exception"),
        ("Loaded runtime CuDNN library: 8.5.0 but source was compiled with: 9.1. 1 bytes free", "exception"),
        ("", "exception"),
    ],
)
def test_a_cudnn_failure_is_an_oom_only_if_little_was_free(log, outcome):
    assert judged("gpu", returned=raised(CUDNN), log_tail=log).outcome == outcome


@pytest.mark.parametrize(
    "message",
    [
        "Failed to call DoRnnForward with model config: [rnn_mode, rnn_input_mode]: 2, 0",
        "Failed to call ThenRnnBackward with model config: [rnn_mode, rnn_input_mode]: 2, 0",
        "No BLAS support in stream",
        "Blas xGEMM launch failed : a.shape=[1,32,784]",
        "Failed to get convolution algorithm. This is probably because cuDNN failed to initialize",
        "CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(handle)`",
    ],
)
def test_a_librarys_failure_is_probably_an_oom_after_the_allocator_has_refused(message):
    refused = "W bfc_allocator.cc:497] Allocator (GPU_0_bfc) ran out of memory trying to allocate 1.2GiB\n"
    error = raised(("InternalError", message))
    attempt = judged("gpu", returned=error, log_tail=HARMLESS + refused + "Bin (256): 3\n" * 200)
    assert attempt.outcome == "device_oom" and attempt.message.startswith("probably out of memory")
    assert judged("gpu", returned=error, log_tail=HARMLESS).outcome == "exception"


CAUGHT = f"Traceback (most recent call last):\n{EXHAUSTED}: {GPU_OOM}\n"
SILENT = [
    ({"signal": signal.SIGKILL}, "killed"),
    ({"signal": signal.SIGKILL, "log_tail": HARMLESS}, "killed"),
    ({"signal": signal.SIGKILL, "oom_kills": 1}, "host_oom"),
    ({"exit_code": 137, "oom_kills": 1}, "host_oom"),
    ({"signal": signal.SIGTERM, "oom_kills": 1}, "killed"),
    ({"signal": signal.SIGKILL, "stopped": "memory"}, "host_oom"),
    ({"signal": signal.SIGKILL, "stopped": "pressure"}, "interrupted"),
    ({"signal": signal.SIGTERM, "stopped": "stall"}, "timeout"),
    ({"signal": signal.SIGABRT, "log_tail": "terminate called\n  what():  std::bad_alloc"}, "host_oom"),
    ({"signal": signal.SIGABRT, "log_tail": "memory allocation of 8589934592 bytes failed"}, "host_oom"),
    ({"signal": signal.SIGABRT, "log_tail": HARMLESS}, "crash"),
    ({"signal": signal.SIGSEGV, "log_tail": CAUGHT}, "crash"),
    ({"signal": signal.SIGABRT, "log_tail": CAUGHT + "step\n" * 1000}, "crash"),
    ({"exit_code": 1, "log_tail": "Chunk of size 256\n" * 2000 + CAUGHT}, "device_oom"),
    ({"exit_code": 0}, "no_result"),
    ({"lost": "its node went away"}, "lost"),
    ({"exit_code": 0, "returned": Returned("returned", {"loss": 1.0}), "log_tail": HARMLESS}, "succeeded"),
    ({"exit_code": 0, "returned": Returned("returned", {"val_loss": float("inf")})}, "diverged"),
    ({"exit_code": 1, "returned": raised(("BrokenProcessPool", "terminated")), "oom_kills": 1}, "host_oom"),
    ({"exit_code": 1, "returned": raised(("ValueError", "a bug")), "oom_kills": 1}, "exception"),
]


@pytest.mark.parametrize(("evidence", "outcome"), SILENT)
def test_exit_status_counters_and_last_words_decide_the_rest(evidence, outcome):
    assert judged(**evidence).outcome == outcome


@pytest.mark.parametrize(
    ("status", "outcome"),
    [(139, "crash"), (134, "crash"), (137, "killed"), (143, "killed"), (2, "exception")],
)
def test_a_shell_passes_on_the_signal_that_ended_its_program(status, outcome):
    attempt = Attempt(1)
    judge(attempt, Ending("token", exit_code=status), Settings(command=["sh", "train.sh"]))
    assert attempt.outcome == outcome


@pytest.mark.parametrize(("size", "told"), [("20.00 MiB", False), ("2.00 MiB", False), ("2.00 GiB", True)])
def test_the_size_of_a_pytorch_block_says_nothing_about_the_batch(size, told):
    error = ("OutOfMemoryError", f"CUDA out of memory. Tried to allocate {size}.")
    assert bool(judged("gpu", returned=raised(error)).allocation) == told

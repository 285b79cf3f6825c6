"""Real TensorFlow: strategies, the cap, the refusal to fall back, and doctor."""

import pytest
from gpus import GIB, ONE_CARD, Machine
from harness import Project, jobs_of, outcomes_of, warnings_of

WORKER = """
import dataclasses
import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from isorun.job import strategy as strategies

x = np.random.default_rng(0).normal(size=(256, 4)).astype("float32")
y = x @ np.array([1, -2, 3, 0.5], "float32")

def split_cpu(count):
    parts = [tf.config.LogicalDeviceConfiguration()] * count
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], parts)

def mirrored(job):
    split_cpu(4)
    batch = job.batch_size(64)
    if job.attempt == 1:
        raise MemoryError
    accumulation = job.accumulation_steps
    with job.strategy().scope():
        model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        model.compile(keras.optimizers.SGD(0.1, gradient_accumulation_steps=accumulation), "mse")
    loss = model.fit(x, y, batch_size=batch, epochs=4, verbose=0, callbacks=job.callbacks()).history["loss"]
    model.save("mirrored.keras")
    copies = job.strategy().experimental_local_results(model.weights[0].value)
    assert job.strategy() is job.strategy() and all(np.allclose(copy, copies[0]) for copy in copies)
    return {"loss": loss[-1], "devices": len({copy.device for copy in copies})}

def loaded(job):
    assert job.strategy() is tf.distribute.get_strategy()
    return {"loss": np.mean((np.ravel(keras.saving.load_model("mirrored.keras")(x)) - y) ** 2)}

def without_nccl(job):
    split_cpu(2)
    strategy = strategies.mirrored(["CPU:0", "CPU:1"], try_nccl=True)
    assert isinstance(strategy.extended._cross_device_ops, tf.distribute.ReductionToOneDevice)
    return strategy.reduce("SUM", strategy.run(lambda: tf.constant(2.0)), axis=None)

def capped(job):
    # TensorFlow is told of a GPU. It builds its real configuration for it, and then finds none.
    listed = context.pywrap_tfe.TF_ListPhysicalDevices
    context.pywrap_tfe.TF_ListPhysicalDevices = lambda: [*listed(), b"/physical_device:GPU:0"]
    tf.config.experimental.set_memory_growth(tf.config.list_physical_devices("GPU")[0], True)
    tf.constant(1.0) + 1
    (device,) = context.context().config.gpu_options.experimental.virtual_devices
    job.report(0, limit=device.memory_limit_mb[0])
    print("limit", device.memory_limit_mb[0])

def fallback(job):
    tf.constant(1.0) + 1
    print("it carried on")

def tpu(job):
    # The connection, the chips and their strategy are absent. The resolver is real.
    calls = []
    tf.config.experimental_connect_to_cluster = lambda resolver: calls.append(resolver.master())
    tf.config.list_logical_devices = lambda kind: [kind]
    tf.tpu.experimental.initialize_tpu_system = lambda resolver: calls.append("initialise")
    tf.distribute.TPUStrategy = lambda resolver: "strategy"
    spec = dataclasses.replace(job._spec, device="tpu", tpu="127.0.0.1:8470")
    print(strategies.for_job(spec), strategies.for_job(spec), *calls)
    raise tf.errors.UnavailableError(None, None, "Socket closed")

def train(job):
    return globals()[job.params["case"]](job)
"""


def log_of(attempt):
    with open(attempt["log"]) as log:
        return log.read()


@pytest.fixture(scope="module")
def on_cpus(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("strategies"))
    project.write("w.py", WORKER)
    flags = ("-pcase=mirrored,loaded,without_nccl,tpu", "--retries=0", "--jobs=1", "--device=cpu")
    yield jobs_of(project.json("run", "w.py", *flags, code=None))
    project.assert_nothing_left()


@pytest.mark.slow
def test_the_strategy_trains_on_four_virtual_devices_even_after_a_back_off(on_cpus):
    job = on_cpus[0]
    assert outcomes_of(job) == ["host_oom", "succeeded"], log_of(job["attempts"][-1])
    assert job["metrics"]["devices"] == 4 and job["metrics"]["loss"] < 0.01
    assert "no_accumulation" in warnings_of(job)


def test_a_model_from_several_devices_loads_on_one_cpu(on_cpus):
    assert on_cpus[1]["metrics"]["loss"] < 0.01


def test_without_nccl_gradients_are_summed_on_one_device(on_cpus):
    log = log_of(on_cpus[2]["attempts"][0])
    assert on_cpus[2]["metrics"] == {"value": 4} and "NCCL does not work here" in log, log


def test_tensorflow_is_capped_and_does_not_fall_back_to_the_cpu(project):
    Machine(project, ONE_CARD)
    project.write("w.py", WORKER)
    result = project.json("run", "w.py", "-pcase=capped,fallback", "--gpu-memory=3G", "--jobs=2", code=1)
    capped, fallback = (job["attempts"][0] for job in jobs_of(result))
    assert f"limit {3 * GIB / 2**20}" in log_of(capped)
    assert "it carried on" not in log_of(fallback)
    for attempt in (capped, fallback):
        assert (attempt["start"], attempt["outcome"]) == ("fork", "exception")
        assert "would have run on the CPU" in attempt["message"]


def test_a_child_initialises_a_remote_tpu_once_and_a_closed_socket_is_device_lost(on_cpus):
    (attempt,) = on_cpus[3]["attempts"]
    assert attempt["outcome"] == "device_lost"
    assert "strategy strategy grpc://127.0.0.1:8470 initialise\n" in log_of(attempt)


@pytest.mark.slow
def test_doctor_on_a_sound_machine(project):
    project.env["CUDA_VISIBLE_DEVICES"] = ""
    report = project.json("doctor")
    checks = {check["topic"]: check for check in report["checks"]}
    assert report["ok"] and {"versions", "cores", "memory", "store", "locking", "GPU", "TPU"} <= checks.keys()
    assert checks["tensorflow"]["detail"] == "a child computes on the CPU"
    assert checks["tensorflow fork"]["detail"] == "forking is safe"
    assert not list(project.path.iterdir())


def test_doctor_names_each_fault_with_a_remedy(project):
    machine = Machine(project)
    project.write("locks", "a file")
    with machine.outsider(9 * GIB) as outsider:
        lines = project.isorun("doctor", "--store", "locks/runs", code=1).stdout.splitlines()
    for status, words, remedy in [
        ("fault", "cannot write to", "--store"),
        ("warning", f"held by process {outsider.pid}", "--gpu-memory"),
        ("fault", "two commands may pick one device", "ISORUN_DEVICE_LOCKS"),
        ("fault", "tensorflow       a child sees no GPU", "isorun[cuda]"),
    ]:
        index = next(index for index, line in enumerate(lines) if words in line)
        assert lines[index].startswith(status) and remedy in lines[index + 1]
    assert any(line.startswith("ok") and "forking is safe" in line for line in lines)
    assert any("GPU-bbbb: 15.8 GiB free of 16.0 GiB" in line for line in lines)

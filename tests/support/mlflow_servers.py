"""Real MLflow servers on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

from harness import wait_for


def free_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        return unused.getsockname()[1]


@contextmanager
def _serving(project, port, *arguments):
    def is_up():
        assert server.poll() is None, project.lines(f"server-{port}.log")
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
            connection.sendall(b"GET /health HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
            return b" 200 " in connection.recv(100)

    command = [sys.executable, "-m", "mlflow", *arguments, "--host", "127.0.0.1", "--port", str(port)]
    env = {**project.env, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    env["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    with open(project.path / f"server-{port}.log", "w") as log:
        server = subprocess.Popen(
            [*command, "--workers", "1"], cwd=project.path, env=env, stdout=log, stderr=log, process_group=0
        )
    try:
        wait_for(is_up, 600)
        yield
    finally:
        os.killpg(server.pid, 9)
        server.wait()


def mlflow_server(project, port):
    """The tracking server and registry."""
    return _serving(project, port, "server", "--backend-store-uri", "sqlite:///server.db")


def model_server(project, port, model):
    """Answers requests to /invocations with that model's predictions."""
    return _serving(project, port, "models", "serve", "-m", model, "--env-manager", "local")

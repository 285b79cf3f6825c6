"""The process that talks to MLflow. It can be repeated: a version that is registered already is skipped."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from isorun.core import secrets
from isorun.errors import StoreError
from isorun.loader.checksums import damage_in
from isorun.retraining import private_values
from isorun.system.scratch import scratch
from isorun.trained import published
from isorun.trained.publish import loader_file, requirements


def main() -> None:
    request = json.load(sys.stdin)
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    # The next start of `retrain` is the retry.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_LOGGING_LEVEL", "ERROR")
    try:
        _update(request)
    except Exception as error:
        secrets.remember(request["uri"])
        message = secrets.hide(f"{type(error).__name__}: {error}")
        # The caller shows the last 300 bytes.
        sys.exit(" " * 300 + message[:280])


def _update(request: dict[str, Any]) -> None:
    from mlflow import MlflowClient, set_tracking_uri
    from mlflow.exceptions import MlflowException

    # Some releases of MLflow upload through the global address, whatever the client's is.
    set_tracking_uri(request["uri"])
    client, name = MlflowClient(request["uri"], request["uri"]), request["name"]
    try:
        client.create_registered_model(name)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
    for folder in map(Path, request["versions"]):
        manifest = published.read_manifest(folder)
        # Numbers start again when a live folder is deleted, so the time is part of a version's identity.
        identity = f"{manifest['version']}-{manifest['time']:.6f}"
        found = client.search_model_versions(f"tags.isorun_id = '{identity}'")
        registered = next((each for each in found if each.name == name), None)
        registered = registered or _register(client, name, folder, manifest, identity)
        if manifest["version"] == request["live"]:
            client.set_registered_model_alias(name, request["alias"], registered.version)


def _register(client: Any, name: str, folder: Path, manifest: published.Manifest, identity: str) -> Any:
    """Upload a copy, since retention removes the folder, as a model that `mlflow.pyfunc` can load."""
    import mlflow.pyfunc

    # Databricks names an experiment by a path in its workspace.
    title = f"/Shared/{name}" if client.tracking_uri.startswith("databricks") else name
    experiment = client.get_experiment_by_name(title)
    if experiment and experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    experiment_id = experiment.experiment_id if experiment else client.create_experiment(title)
    if fault := damage_in(folder, manifest.get("checksums", {})):
        raise StoreError(f"{folder} is damaged: it {fault}")
    if profile := manifest.get("profile"):
        manifest = manifest | {"profile": private_values.without_values(profile)}
    tags = {"isorun_id": identity, "isorun_version": str(manifest["version"])}
    if git := manifest.get("git"):
        tags |= {"git_commit": git["commit"], "git_dirty": json.dumps(git["dirty"])}
    run = client.create_run(experiment_id, tags=tags, run_name=f"v{manifest['version']}").info
    scores = (manifest.get("gate") or {}).get("metrics", {})
    for metric, value in scores.items():
        if value is not None:
            client.log_metric(run.run_id, _key(metric), value)
    for parameter, value in secrets.masked(manifest["params"]).items():
        client.log_param(run.run_id, _key(parameter), str(value)[:500])
    with scratch() as place:
        model = place / "model"
        if manifest["worker"]:
            loader = loader_file.write(place)
            mlflow.pyfunc.save_model(
                model,
                data_path=str(folder),
                pip_requirements=requirements.lines(folder, manifest),
                loader_module=loader.stem,
                code_paths=[str(loader)],
            )
            # A version that an older release published gets what the loader needs to know.
            published.write_manifest(model / "data" / folder.name, manifest)
        else:
            shutil.copytree(folder, model)
            published.write_manifest(model, manifest)
        client.log_artifacts(run.run_id, str(model), "model")
    client.set_terminated(run.run_id)
    return client.create_model_version(name, f"{run.artifact_uri}/model", run.run_id, tags)


def _key(name: str) -> str:
    """MLflow refuses other characters in the name of a metric or a parameter."""
    return "".join(each if each.isalnum() or each in "_-" else "_" for each in name)[:250]

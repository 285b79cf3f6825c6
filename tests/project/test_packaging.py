"""The package as it installs from a git URL, which builds its wheel."""

import shutil
import subprocess
import sys
import sysconfig
import urllib.request
import venv

from harness import ROOT, jobs_of, strict_json


def test_a_wheel_built_from_git_trains_five_folds_from_another_folder(project):
    source, wheels, environment = (project.path / name for name in ("source", "wheels", "environment"))
    for name in ("isorun", "workers"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Package"]):
        subprocess.run(["git", *identity, *command], cwd=source, check=True)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    offline = ["--no-deps", "--no-index"]
    url = f"git+{source.as_uri()}"
    subprocess.run([*pip, "wheel", *offline, "--no-build-isolation", "-w", wheels, url], check=True)
    venv.create(environment, symlinks=True)
    subprocess.run(
        [*pip, "--python", environment / "bin/python", "install", *offline, *wheels.iterdir()], check=True
    )
    [packages] = environment.glob("lib/*/site-packages")
    assert {path.name for path in packages.iterdir() if "-" not in path.name} == {"isorun", "isorun_workers"}
    for name, installed in (("isorun", "isorun"), ("workers", "isorun_workers")):
        files = [path.relative_to(source / name) for path in (source / name).rglob("*") if path.is_file()]
        assert [file for file in files if not (packages / installed / file).exists()] == []
    # The dependencies are borrowed. Their folder's own .pth files, and so the checkout, stay out of reach.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    shutil.rmtree(source)

    command = [environment / "bin/isorun", "run", "tabular", "--folds", "5", "--json"]
    done = subprocess.run(command, cwd=wheels, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    document = strict_json(done.stdout)
    assert document["trials"][0]["metrics"]["val_accuracy"]["mean"] >= 0.93
    assert len({job["attempts"][0]["pid"] for job in jobs_of(document)}) == 5
    assert len(list(wheels.glob("isorun-runs/*/trial-0/fold-*/model.keras"))) == 5

    command = [environment / "bin/isorun", "ui", "--port", "0", "--json"]
    with subprocess.Popen(command, cwd=wheels, env=project.env, stdout=subprocess.PIPE) as server:
        try:
            url = strict_json(server.stdout.readline())["url"]
            expected = {
                "": document["name"],
                f"runs/{document['name']}": "val_accuracy",
                "models": "No published model",
                "static/page.js": "showPage()",
                "static/page.css": ".fleet",
                "static/plotly.js": "Plotly",
            }
            for path, text in expected.items():
                with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                    url + path
                ) as response:
                    assert text in response.read().decode()
        finally:
            server.terminate()

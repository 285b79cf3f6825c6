"""What a reader of each page brings to its `console` blocks: data, a worker, or GPUs."""

import re

import gpus
from PIL import Image
from sklearn.datasets import load_breast_cancer, load_iris

LOAD_AND_BUILD = """
import keras
from sklearn.datasets import load_iris

def load(data):
    return load_iris(return_X_y=True)

def build(lr):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "softmax")])
    model.compile(keras.optimizers.Adam(lr), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model

"""
NIGHTLY = """
worker = "tabular"
data = "table.csv"
params = {target = "label"}
gate = {holdout = "holdout.csv", maximize = "accuracy"}
publish = {path = "live"}
"""


def prepare(project, page):
    """Returns the kinds of block to run."""
    match page.name:
        case "README.md":
            tables(project, "table.csv", "label")
            example = re.search(r"```python\n(# train.py.*?)```", page.read_text(), re.S)[1]
            project.write("train.py", LOAD_AND_BUILD + example)
            project.write("nightly.toml", NIGHTLY)
        case "tabular.md":
            tables(project, "penguins.csv", "species")
        case "ensembles.md":
            competition(project)
        case "image.md":
            photos(project)
        case "accelerators.md":
            gpus.Machine(project, [{"uuid": f"GPU-{index}", "total": 16 * gpus.GIB} for index in range(4)])
            project.write("train.py", "def train(job): pass")
        case _:
            return {"sh", "console"}
    return {"console"}


def tables(project, name, target):
    table = load_iris(as_frame=True).frame.rename(columns={"target": target})
    table[target] = table[target].map(dict(enumerate("abc")))
    table[1::2].to_csv(project.path / name, index=False)
    table[::2].to_csv(project.path / "holdout.csv", index=False)
    table[:5].drop(columns=target).to_csv(project.path / "new.csv", index=False)


def competition(project):
    table = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "diagnosis"}).rename_axis("id")
    table["diagnosis"] = table["diagnosis"].map({0: "malignant", 1: "benign"})
    table[1::2].to_csv(project.path / "train.csv")
    table[::2].drop(columns="diagnosis").to_csv(project.path / "test.csv")
    return table[::2]


def photos(project):
    for folder, colour in (("flowers/rose", "red"), ("flowers/iris", "blue"), ("new-photos", "red")):
        (project.path / folder).mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", (60 + number, 60), colour).save(project.path / folder / f"{number}.jpg")

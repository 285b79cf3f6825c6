"""Has Keras load a model around layers that exist already, so that two models go on sharing them."""

from __future__ import annotations

import io
import json
import sys
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

_NUMBER = "isorun_layer"
_CONFIG = "config.json"


@contextmanager
def _replaced(thing: Any, method: str, function: Any) -> Iterator[None]:
    before = {name: value for name, value in vars(thing).items() if name == method}
    vars(thing)[method] = function
    try:
        yield
    finally:
        del vars(thing)[method]
        vars(thing).update(before)


@contextmanager
def numbered(layers: list[Any]) -> Iterator[None]:
    """Meanwhile, the config of each layer but the first, which is the model, has its place in this list."""

    def with_number(get_config: Any, number: int) -> Any:
        return {**get_config(), _NUMBER: number}

    with ExitStack() as stack:
        for number, layer in enumerate(layers[1:], 1):
            stack.enter_context(
                _replaced(layer, "get_config", partial(with_number, layer.get_config, number))
            )
        yield


@contextmanager
def reusing(saved: io.BytesIO, present: dict[int, Any]) -> Iterator[dict[str, type]]:
    """Rewrite a model that was saved `numbered`, and give the custom objects that it then needs.

    `present` are layers by their numbers. Loading leaves them as they are.
    """
    makers: dict[str, type] = {}

    def rewritten(entry: dict[str, Any]) -> dict[str, Any]:
        """This sees the innermost first, so a layer's config comes before the entry that holds it."""
        config = entry.get("config")
        if isinstance(config, dict) and "class_name" in entry and config.get(_NUMBER) in present:
            layer, name = present[config[_NUMBER]], f"IsorunLayer{len(makers)}"
            made = _InGraph(layer) if "inbound_nodes" in entry else layer
            makers[name] = type(name, (), {"from_config": staticmethod(lambda _: made)})
            graph: dict[str, Any] = {key: entry[key] for key in ("name", "inbound_nodes") if key in entry}
            return {"module": None, "class_name": name, "registered_name": name, "config": {}, **graph}
        for part in entry.values():
            for each in part if isinstance(part, list) else [part]:
                if isinstance(each, dict):
                    each.pop(_NUMBER, None)
        return entry

    with zipfile.ZipFile(saved, "a") as archive, warnings.catch_warnings(action="ignore"):
        # Of two files with one name, the later counts.
        archive.writestr(_CONFIG, json.dumps(json.loads(archive.read(_CONFIG), object_hook=rewritten)))
    layers = [each for layer in present.values() for each in layer._flatten_layers()]
    optimizers = [each.optimizer for each in layers if hasattr(getattr(each, "optimizer", None), "variables")]
    frozen = [(each, each._trainable) for each in layers]
    frozen += ((weight, weight.trainable) for layer in present.values() for weight in layer.weights)
    with ExitStack() as stack:
        for each in {id(each): each for each in (*layers, *optimizers)}.values():
            for method in (name for name in ("load_own_variables", "load_assets") if hasattr(each, name)):
                stack.enter_context(_replaced(each, method, lambda _: None))
        try:
            yield makers
        finally:
            for each, trainable in frozen:
                if each.trainable != trainable:
                    each.trainable = trainable


class _InGraph:
    """Stands for a layer while a graph is rebuilt, whose config counts only the calls that it has itself."""

    def __init__(self, layer: Any) -> None:
        self._layer = layer
        is_input = isinstance(layer, sys.modules["keras"].layers.InputLayer)
        self._inbound_nodes: list[Any] = layer._inbound_nodes[:1] if is_input else []

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self._layer)

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        """A call that the layer has had is not made again, so that `layer.output` is part of both graphs."""
        keras = sys.modules["keras"]

        def tensors(given: Any) -> list[int]:
            return [id(each) for each in keras.tree.flatten(given) if isinstance(each, keras.KerasTensor)]

        same = [
            node
            for node in self._layer._inbound_nodes
            if tensors([node.arguments.args, node.arguments.kwargs]) == tensors([arguments, keywords])
            and bool(node.arguments.kwargs.get("training")) == bool(keywords.get("training"))
            and node not in self._inbound_nodes
        ]
        if not same:
            self._layer(*arguments, **keywords)
        self._inbound_nodes.append(same[0] if same else self._layer._inbound_nodes[-1])

"""Pickles PyTorch's tensors as views of their memory, with the gradients and hooks that it leaves out."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from isorun.pickling.live import arrays, stand_ins
from isorun.pickling.live.arrays import Reduced

_CUT = (
    "isorun: backward() has reached a tensor that another process computed, where its graph stayed. Call "
    "backward() in the pass or function that computes the loss, or detach() that tensor."
)


def is_tensor(thing: Any) -> bool:
    kind = getattr(sys.modules.get("torch"), "Tensor", ())
    return issubclass(type(thing), kind) and not stand_ins.is_deferred(thing)


def is_storage(thing: Any) -> bool:
    return type(thing) is getattr(sys.modules.get("torch"), "UntypedStorage", None)


def is_plain(thing: Any) -> bool:
    """Whether it is a tensor that its memory and strides describe in full."""
    torch = sys.modules.get("torch")
    return (
        torch is not None
        and is_tensor(thing)
        and type(thing) in (torch.Tensor, torch.nn.Parameter)
        and thing.layout is torch.strided
        and thing.device.type in ("cpu", "cuda")
        and not (thing.is_quantized or thing.is_nested or thing.is_conj() or thing.is_neg())
        and thing.numel() > 0
    )


def in_host_memory(thing: Any) -> bool:
    return is_plain(thing) and thing.device.type == "cpu"


def memory_of(thing: Any) -> Any:
    """An array, which can be mapped from a file, or a GPU's storage. PyTorch has one object for each."""
    return arrays.memory_of(thing) if in_host_memory(thing) else thing.untyped_storage()


def layout(thing: Any) -> Any:
    """Differs once the tensor has other memory, or reads it in another way."""
    return is_plain(thing) and (thing.data_ptr(), thing.shape, thing.stride(), thing.dtype, thing.device)


def gradient(thing: Any) -> Any:
    return thing.grad if thing.is_leaf or thing.retains_grad else None


def reduce(thing: Any, memory: Any) -> Reduced:
    place = (0 if arrays.is_array(memory) else thing.storage_offset(), tuple(thing.shape), thing.stride())
    facts = (type(thing) is sys.modules["torch"].nn.Parameter, thing.requires_grad, thing.is_leaf)
    hooks = list((thing._backward_hooks or {}).values()) if thing.is_leaf else []
    state = (gradient(thing), hooks, dict(vars(thing)))
    return tensor, (memory, thing.dtype, place, *facts), state, None, None, finish


def tensor(memory: Any, dtype: Any, place: Any, is_parameter: bool, requires_grad: bool, leaf: bool) -> Any:
    torch = importlib.import_module("torch")
    held = torch.from_numpy(memory).untyped_storage() if arrays.is_array(memory) else memory
    with torch.inference_mode(False):
        made = torch.empty(0, dtype=dtype, device=held.device).set_(held, *place)
        if is_parameter:
            return torch.nn.Parameter(made, requires_grad)
        return made.requires_grad_(requires_grad) if leaf else without_graph(made)


def finish(made: Any, state: tuple[Any, list[Any], dict[str, Any]]) -> None:
    grad, hooks, attributes = state
    if grad is not None:
        made.grad = grad
    for hook in hooks if made.requires_grad else ():
        made.register_hook(hook)
    vars(made).update(attributes)


def without_graph(made: Any) -> Any:
    """It still needs a gradient, and asking for one is an error rather than a gradient that is lost."""
    torch = sys.modules["torch"]
    with torch.enable_grad():
        return torch._C._functions.DelayedError(_CUT, 1)(made.requires_grad_())


def reduce_storage(thing: Any) -> Reduced:
    torch = sys.modules["torch"]
    whole = torch.empty(0, dtype=torch.uint8, device=thing.device).set_(thing)
    return storage, (whole.to("cpu", copy=True).numpy(), str(thing.device))


def storage(data: Any, device: str) -> Any:
    return importlib.import_module("torch").from_numpy(data).to(device, copy=True).untyped_storage()


def storage_of(thing: Any) -> Any:
    return thing.untyped_storage()


# The changes that a call can make in a tensor of the caller's.


def set_values(target: Any, new: Any) -> None:
    # `expand` repeats one element, which PyTorch refuses to write to several times.
    once = tuple(slice(None) if step else slice(1) for step in target.stride())
    target.data[once].copy_(new[once])


def set_data(target: Any, new: Any) -> None:
    new = stand_ins.loaded(new)
    if (target.shape, target.dtype, target.device) != (new.shape, new.dtype, new.device):
        target.grad = None
    target.data = new


def set_gradient(target: Any, state: tuple[bool, bool, Any]) -> None:
    requires_grad, leaf, grad = state
    if target.is_leaf and leaf:
        target.requires_grad, target.grad = requires_grad, stand_ins.loaded(grad)
    elif target.is_leaf:
        with sys.modules["torch"].enable_grad():
            target.add_(without_graph(target.new_zeros(())))
    elif leaf:
        target.detach_()

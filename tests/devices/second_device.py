"""A device that is not the CPU, for machines that have no other.

Its tensors hold CPU tensors. As on a GPU, mixing them with the CPU's is an error, and every transfer to the host,
or size that depends on data, is counted as a wait. Installing it cannot be undone, so it needs a process of its own.
"""

import mmengine.device.utils
import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

NAME = "second"
IS_POSSIBLE = hasattr(backend_registration, "_setup_privateuseone_for_python_backend")
aten = torch.ops.aten
waits = []
"""The operation behind each wait so far."""

INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
SIZED_BY_DATA = {aten.nonzero, aten.masked_select, aten._unique2, aten.unique_consecutive, aten.bincount}
# What CUDA refuses under torch.use_deterministic_algorithms.
NONDETERMINISTIC_ON_FLOATS = {aten.cumsum, aten.adaptive_max_pool2d_backward}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = dict(strides=held.stride(), storage_offset=held.storage_offset(), dtype=held.dtype)
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=f"{NAME}:0", **layout)
        tensor.held = held
        return tensor

    def __repr__(self):
        return f"OnDevice({self.held})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs, kind = kwargs or {}, operation.overloadpacket
        _check(kind, args, kwargs)
        to_host = "device" in kwargs and kwargs["device"].type == "cpu"
        by_mask = kind is aten.index and any(index is not None and index.dtype == torch.bool for index in args[1])
        fills_host = kind is aten.copy_ and not isinstance(args[0], cls)
        if (
            kind in (aten._local_scalar_dense, aten.equal, *SIZED_BY_DATA)
            or by_mask
            or fills_host
            or (to_host and kind is aten._to_copy)
        ):
            waits.append(str(kind))
        # One operation on the device is one on the CPU, which must not be autocast a second time.
        result = operation(*tree_map(_on_cpu, args), **tree_map(_on_cpu, kwargs))
        if to_host or fills_host:
            return result.clone() if to_host else result
        if kind.__name__.startswith(("_foreach", "_amp_foreach", "_fused")) and result is None:
            return None
        return return_and_correct_aliasing(operation, args, kwargs, tree_map_only(torch.Tensor, cls, result))


def _on_cpu(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return value.held if isinstance(value, OnDevice) else value


def _check(kind, args, kwargs):
    if kind in NONDETERMINISTIC_ON_FLOATS and args[0].is_floating_point():
        raise RuntimeError(f"{kind} of floats is not deterministic on a GPU")
    # As on CUDA, copies, indices and single numbers may be the CPU's.
    operands = () if kind is aten.copy_ else (args[0], args[2:]) if kind in INDEXING else (args, kwargs)
    if any(type(each) in (torch.Tensor, torch.nn.Parameter) and each.ndim for each in tree_leaves(operands)):
        raise RuntimeError(f"Expected all tensors to be on the same device, in {kind}")


class _Backend(backend_registration._DummyBackendModule if IS_POSSIBLE else object):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.get_rng_state()

    def set_rng_state(self, state, device=None):
        torch.set_rng_state(state)

    def synchronize(self, device=None):
        waits.append("synchronize")


def _factory(operation):
    return lambda *args, **kwargs: OnDevice(operation(*args, **{**kwargs, "device": "cpu", "pin_memory": None}))


def _autocast(operation):
    def lowered(*args):
        dtype = torch.get_autocast_dtype(NAME)
        with torch.autocast(NAME, enabled=False):
            return operation(*tree_map_only(torch.Tensor, lambda tensor: tensor.to(dtype), args))

    return lowered


def _load(load):
    """A wrapper has no storage that ``map_location`` could restore."""

    def moved(value):
        if isinstance(value, dict):
            value.update({key: moved(item) for key, item in value.items()})
        elif type(value) in (list, tuple):
            return type(value)(map(moved, value))
        return value.to(NAME) if isinstance(value, torch.Tensor) else value

    def load_to_device(file, map_location=None, **options):
        return moved(load(file, "cpu", **options)) if map_location == NAME else load(file, map_location, **options)

    return load_to_device


def install():
    """Make it the device that MMEngine chooses."""
    global _library
    backend_registration._setup_privateuseone_for_python_backend(NAME, _Backend())
    _library = torch.library.Library("aten", "IMPL")
    for operation in (
        aten.empty.memory_format,
        aten.empty_strided.default,
        aten.arange.default,
        aten.arange.start,
        aten.arange.start_step,
    ):
        _library.impl(operation, _factory(operation), "PrivateUse1")
    # torch.tensor(..., device=...) copies without asking the subclass.
    _library.impl("_copy_from", lambda source, target, *_: (target.held.copy_(source), target)[1], "PrivateUse1")
    for operation in (aten.linear.default, aten.conv2d.default, aten.matmul.default, aten.addmm.default):
        _library.impl(operation, _autocast(operation), "AutocastPrivateUse1")
    global _fallback
    _fallback = torch.library.Library("_", "IMPL")
    _fallback.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
    torch.load = _load(torch.load)
    mmengine.device.utils.DEVICE = NAME

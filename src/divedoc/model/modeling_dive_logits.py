"""Logits that are computed only if something reads them. Those of one full-size row take four gigabytes."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import config as dynamo_config
from torch.utils._pytree import tree_map_only

# What accelerate and DistributedDataParallel ask of, and do to, every output of a model, read or not.
DESCRIPTIONS = {Tensor.size, Tensor.dim, Tensor.is_floating_point} | {
    getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "grad_fn", "requires_grad")
}
COPIES = {Tensor.float, Tensor.clone}


class LazyLogits(Tensor):
    """Has the logits' shape and type, and takes no memory. Any operation on it acts on the computed logits."""

    compute: functools._lru_cache_wrapper[Tensor]

    @classmethod
    def of(cls, compute: Callable[[], Tensor], like: Tensor, shape: tuple[int, ...]) -> LazyLogits:
        # NaN, so that compiled code that reads its memory directly cannot go unnoticed.
        lazy = like.new_full((), torch.nan).expand(shape).as_subclass(cls)
        # The result is kept for later readers, so its gradients must not depend on the first reader's mode.
        grad_mode = torch.enable_grad if torch.is_grad_enabled() else torch.no_grad
        lazy.compute = functools.cache(grad_mode()(compute))
        return lazy

    @classmethod
    @torch.compiler.disable
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in DESCRIPTIONS:
            return super().__torch_function__(function, types, args, kwargs)
        if function in COPIES and not args[0].compute.cache_info().currsize:
            (lazy,) = args
            like = function(torch.empty((), dtype=lazy.dtype, device=lazy.device))
            # It computes its own values, since the original may be changed in place before the copy is read.
            return cls.of(lambda: function(lazy.compute.__wrapped__()), like, lazy.shape)
        args, kwargs = tree_map_only(cls, lambda lazy: lazy.compute(), (args, kwargs or {}))
        return function(*args, **kwargs)


# `torch.compile` would read the logits to trace them. Versions without this setting trace no subclass unasked.
getattr(dynamo_config, "nontraceable_tensor_subclasses", set[type]()).add(LazyLogits)


@torch.compiler.disable
def lazy_logits(head: torch.nn.Module, hidden: Tensor) -> Tensor:
    """`head(hidden)`, under the autocast settings of this moment."""
    device = hidden.device.type
    autocast = torch.autocast(device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device))
    with torch.no_grad():
        one_position = head(hidden[0, 0])
    return LazyLogits.of(autocast(lambda: head(hidden)), one_position, (*hidden.shape[:2], len(one_position)))

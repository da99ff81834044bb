"""Lets one thread read tensors as they were at a step's end, while another trains on.

No Python object is copied or replaced, so a closure can still append to the caller's list. Instead
the thread's ops are intercepted: what they read comes from a frozen storage, while views and
writes go to the live one.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, UntypedStorage
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

from markstep._runtime.dispatch_modes import LightDispatchMode, hide_from_dynamo
from markstep._runtime.storages import flat_tensor, has_own_storage, is_on_device, view_like

# These read memory without an op that we could intercept.
_RAW_READERS = (Tensor.tolist, Tensor.untyped_storage, Tensor.__repr__, Tensor.__format__)
_grad: Any = Tensor.grad
_data: Any = Tensor.data
_GRADIENT_WRITERS = (_grad.__set__, Tensor.backward, torch.autograd.backward)


class Snapshot:
    def __init__(self, tensors: Iterable[Tensor], queued: set["Snapshot"]) -> None:
        """`queued` holds the snapshots that the same thread has yet to read from."""
        with torch._C.DisableTorchFunction():
            plain = [x for x in tensors if has_own_storage(x) and not x.is_meta]
            self._live = {x.untyped_storage() for x in plain}
            self._aliases = {id(x): (x, x.detach()) for x in plain}
            self._gradients = {id(x): (x, x.grad) for x in plain if x.is_leaf and x.requires_grad}
        self._frozen: dict[UntypedStorage, UntypedStorage] = {}
        self._written: set[UntypedStorage] = set()
        self._queued = queued
        self.total_bytes = sum(storage.nbytes() for storage in self._live)
        self.copied_bytes = sum(x.nbytes() for x in self._live if not is_on_device(x))

    def take(self) -> None:
        """Copies the host's storages. For the device's, it only keeps their buffers from reuse."""
        self._queued.add(self)
        self._frozen = {storage: _freeze(storage) for storage in self._live}

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Makes this thread's reads come from the snapshot. A snapshot can be read only once."""
        try:
            with _RawReads(self), _pushed(_Ops(self)):
                yield
        finally:
            self._queued.discard(self)

    def on_old_storage(self, value: Any) -> Any:
        """Returns the tensor on its old storage, if the loop has since assigned to its `data`."""
        if (known := self._aliases.get(id(value))) is None:
            return value
        with torch._C.DisableTorchFunction():
            old = known[1]
            is_alike = (old.shape, old.dtype, old.device) == (
                value.shape,
                value.dtype,
                value.device,
            )
            return (
                old if is_alike and old.untyped_storage() is not value.untyped_storage() else value
            )

    def frozen(self, value: Any) -> Any:
        """Returns the tensor as it was, or any other value as it is."""
        if not isinstance(value, Tensor) or not has_own_storage(value):
            return value
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            old = self.on_old_storage(value)
            storage = old.untyped_storage()
            if storage not in self._frozen or storage in self._written:
                return value
            return view_like(old, self._frozen[storage])

    def gradient(self, tensor: Tensor) -> Tensor | None:
        return self._gradients.get(id(tensor), (tensor, tensor.grad))[1]

    def record_write(self, value: Any) -> None:
        """Makes the reading thread see its own write to `value`, in this closure and later ones."""
        if isinstance(value, Tensor) and has_own_storage(value):
            with torch._C.DisableTorchFunction():
                storage = value.untyped_storage()
            for snapshot in self._queued.copy():
                if storage in snapshot._live:
                    snapshot._written.add(storage)
            self.record_new_storage(value)

    def record_new_storage(self, value: Any) -> None:
        for snapshot in self._queued.copy():
            snapshot._aliases.pop(id(value), None)

    def record_new_gradients(self) -> None:
        for snapshot in self._queued.copy():
            snapshot._gradients = {}


def _freeze(storage: UntypedStorage) -> Any:
    if not is_on_device(storage):
        return storage.clone()  # type: ignore[no-untyped-call, unused-ignore]
    return torch.ops.markstep._snapshot(flat_tensor(storage)).untyped_storage()


@contextmanager
def _pushed(mode: TorchDispatchMode) -> Iterator[None]:
    """Makes a dispatch mode active on this thread alone.

    Entering a mode with `with` would also set flags that all threads share.
    """
    _push_mode(mode)
    try:
        yield
    finally:
        _pop_mode()


class _Ops(LightDispatchMode):  # type: ignore[no-untyped-call, unused-ignore]
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()  # type: ignore[no-untyped-call, unused-ignore]
        self._snapshot = snapshot

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        # Under inference mode, ops such as `to` arrive whole, and may either view or read.
        if func.is_view and func.has_kernel_for_dispatch_key(_COMPOSITE):
            with _pushed(self):
                return func._op_dk(_COMPOSITE, *args, **kwargs)
        parameters = {each.name: each.alias_info for each in func._schema.arguments}
        given = dict(zip(parameters, args, strict=False)) | kwargs
        written = [name for name in given if parameters[name] and parameters[name].is_write]
        if func is torch.ops.aten.native_batch_norm.default and given["training"]:
            written += ["running_mean", "running_var"]  # Its schema does not say so.
        for name, value in given.items():
            if name not in written:
                see = self._snapshot.on_old_storage if parameters[name] else self._snapshot.frozen
                given[name] = _pytree.tree_map(see, value)
        result = func(*list(given.values())[: len(args)], **{name: given[name] for name in kwargs})
        for value in _pytree.tree_leaves([given[name] for name in written]):
            if torch.Tag.inplace_view in func.tags:
                self._snapshot.record_new_storage(value)
            else:
                self._snapshot.record_write(value)
        return result


_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
hide_from_dynamo(_Ops.__torch_dispatch__, callees_too=True)


class _RawReads(TorchFunctionMode):
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func == _grad.__get__:
            return self._snapshot.gradient(args[0])
        if func is Tensor.__repr__ and args[0].is_xla:
            with torch.no_grad():  # Unlike `repr`, this leaves modes on, and so keeps the suffixes.
                return torch._tensor_str._str_intern(*args, **kwargs)  # type: ignore[no-untyped-call, unused-ignore]
        if func in _RAW_READERS:
            return func(self._snapshot.frozen(args[0]), *args[1:], **kwargs)
        makes_array = func in (Tensor.numpy, Tensor.__array__)
        if makes_array and (frozen := self._snapshot.frozen(args[0])) is not args[0]:
            array = func(frozen, *args[1:], **kwargs)
            # A write would not reach the tensor, which only a forced copy never promised.
            array.flags.writeable = frozen.is_xla and kwargs.get("force", False)
            return array
        result = func(*args, **kwargs)
        if func is Tensor.__deepcopy__ and self._snapshot.on_old_storage(args[0]) is not args[0]:
            result.data = args[0].detach().clone()  # It has copied the new storage.
        if func == _data.__set__:
            self._snapshot.record_new_storage(args[0])
        if func in _GRADIENT_WRITERS:
            self._snapshot.record_new_gradients()
        return result

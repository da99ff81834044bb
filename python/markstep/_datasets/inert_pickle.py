"""Reads pickles of plain values and NumPy byte arrays, without calling anything that they name.

Even NumPy's own constructors are kept out, since a pickle chooses their arguments. It also chooses
the sizes that the unpickler allocates, so those are checked against its own length first.
"""

import io
import pickle
import pickletools
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A batch has a few opcodes for each image of 3,072 bytes, and an opcode can make 200 bytes.
_BYTES_PER_OPCODE = 64
_SPARE_OPCODES = 10_000
_MEMO_WRITES = ("PUT", "BINPUT", "LONG_BINPUT")


class _Dtype:
    def __init__(self, code: Any, *_: Any) -> None:
        self.code = _short_text(code)

    def __setstate__(self, state: Any) -> None:
        self.byte_order = _short_text(state[1])


class _Array:
    def __init__(self, *_: Any) -> None:
        """The contents come later, through `__setstate__`."""

    def __setstate__(self, state: Any) -> None:
        self.shape, self.dtype, self.is_column_major, self.content = state[-4:]


def _array_from_buffer(content: Any, dtype: Any, shape: Any, order: Any) -> _Array:
    array = _Array()
    array.__setstate__((shape, dtype, order == "F", content))
    return array


def _short_text(value: Any) -> str:
    if not isinstance(value, str | bytes) or len(value) > 16:
        raise pickle.UnpicklingError("it holds an array of an unknown type")
    return value.decode() if isinstance(value, bytes) else value


_STAND_INS = {
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.numeric", "_frombuffer"): _array_from_buffer,
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="bytes")
        self._encoded: dict[str, bytes] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return self._latin1_bytes
        stand_in = _STAND_INS.get((module.replace("._core.", ".core."), name))
        if stand_in is None:
            raise pickle.UnpicklingError(f"it would run code ({module}.{name})")
        return stand_in

    def _latin1_bytes(self, text: str, _encoding: str) -> bytes:
        """Encodes each text once, since a few bytes can ask for a long one again and again."""
        if text not in self._encoded:
            self._encoded[text] = text.encode("latin1")
        return self._encoded[text]


def load_dict(data: bytes) -> dict[str, Any]:
    """Returns the pickled dict, with keys as text. Damaged data may raise any `Exception`."""
    _check_sizes(data)
    content = _Unpickler(data).load()
    if not isinstance(content, dict):
        raise pickle.UnpicklingError(f"it holds a {type(content).__name__}, not a dict")
    return {
        key.decode() if isinstance(key, bytes) else key: (
            _to_numpy(value) if isinstance(value, _Array) else value
        )
        for key, value in content.items()
    }


def _check_sizes(data: bytes) -> None:
    """Refuses a pickle that would allocate far more memory than its own length.

    `genops` itself raises if a string claims more bytes than are left, and allocates none.
    """
    most_opcodes = _SPARE_OPCODES + len(data) // _BYTES_PER_OPCODE
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if count > most_opcodes:
            raise pickle.UnpicklingError("it holds far more objects than images")
        # The memo is an array, which grows to hold any index.
        if opcode.name in _MEMO_WRITES and (argument or 0) > most_opcodes:
            raise pickle.UnpicklingError(f"its {len(data)} bytes claim to hold {argument} objects")


def _to_numpy(array: _Array) -> NDArray[Any]:
    if array.dtype.code not in ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"):
        raise pickle.UnpicklingError(f"it holds an array of {array.dtype.code!r}, not of integers")
    flat = np.frombuffer(array.content, array.dtype.byte_order + array.dtype.code)
    return flat.reshape(array.shape, order="F" if array.is_column_major else "C")

"""Draws one call of one operator: its operands, its attributes, its twins and its tensors."""

import string
import zlib
from dataclasses import dataclass

import ml_dtypes
import numpy as np

FLOATS = ["float32"] * 6 + ["float16"] * 2 + ["float64"] * 2 + ["bfloat16"]
SIGNED = ["int8", "int16", "int32", "int32", "int64"]
INTEGERS = [*SIGNED, "uint8", "uint8", "uint16", "uint32", "uint64"]
NUMBERS = FLOATS + INTEGERS
MOSTLY_FLOATS = FLOATS * 3 + INTEGERS
ANY = [*FLOATS, *NUMBERS, "bool"]
INDICES = ["int32", "int64"]
# Each call runs on one set of tensors of each of these kinds.
ROUNDS = ("usual", "scaled", "extreme", "not finite")
DRAWERS = {"Relay": {}, "Relax": {}}
_TRIES = 12


def draws(both="", relay="", relax=""):
    """Registers a function as what draws the calls of these operators."""

    def register(function):
        for language, names in (("Relay", relay), ("Relax", relax)):
            DRAWERS[language] |= dict.fromkeys(f"{both} {names}".split(), function)
        return function

    return register


def is_float(dtype):
    return "float" in str(dtype)


class Code(str):
    """Is text that goes into a call as it is."""


@dataclass(frozen=True)
class Operand:
    shape: tuple
    dtype: str
    values: object  # It is an array, a function that draws one, or None for any values.
    is_positive: bool


class Call:
    """Collects what a drawer decides. Attributes come in the order of TVM's signature."""

    def __init__(self, language, release, op, seed):
        self.language = language
        self.release = release
        self.op = op
        self.name = f"{language}-{release}/{op}/{seed}"
        self.rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        self.is_relay = language == "Relay"
        self.operands = {}
        self.facts = {}  # Twins and classes see these. An omitted attribute has its default here.
        self.item = None  # Of an operator with several results, this one is compared.
        self.is_defined = lambda *arrays: True
        self.torch_twin = None
        self.onnx_twin = None
        self._arguments = []
        self._is_positional = not self.is_relay and self.chance(0.25)
        DRAWERS[language][op](self)
        self.rounds = [self._tensors(kind) for kind in ROUNDS]

    def chance(self, probability=0.5):
        return bool(self.rng.random() < probability)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, least, most):
        return int(self.rng.integers(least, most + 1))

    def numbers(self, count, least, most):
        return [self.number(least, most) for _ in range(count)]

    def shape(self, least_rank=1, most_rank=4, may_be_empty=False):
        sizes = self.numbers(self.number(least_rank, most_rank), 1, 5)
        if sizes and self.chance(0.2):
            sizes[self.axis(len(sizes))] = self.number(6, 40)
        if sizes and may_be_empty and self.chance(0.03):
            sizes[self.axis(len(sizes))] = 0
        return sizes

    def narrowed(self, shape):
        """Returns a shape that broadcasts to `shape`."""
        kept = shape[self.pick(0, self.number(0, len(shape))) :]
        return [1 if self.chance(0.25) else size for size in kept]

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def axes(self, rank, least=1):
        chosen = self.rng.permutation(rank)[: self.number(least, rank)]
        return [int(axis) - rank * self.chance(0.3) for axis in chosen]

    def operand(self, shape, dtype, values=None, is_positive=False):
        name = string.ascii_lowercase[len(self.operands)]
        self.operands[name] = Operand(tuple(shape), dtype, values, is_positive)
        return Code(f"%{name}" if self.is_relay else name)

    def tensor(self, shape, dtype, values=None, is_positive=False):
        self.argument(self.operand(shape, dtype, values, is_positive))

    def data(self, shape, dtypes):
        """Adds an operand of one of these dtypes, and returns that dtype."""
        dtype = self.pick(*dtypes)
        self.tensor(shape, dtype)
        return dtype

    def fixed(self, values, dtype="int64"):
        array = np.array(values, dtype)
        self.tensor(array.shape, dtype, array)

    def tuple_of(self, operands):
        self.argument(Code(f"({', '.join(operands)},)"))

    def argument(self, value):
        self._arguments.append(self._spelled(value))

    def attribute(self, name, value):
        self.facts[name] = value
        spelled = self._spelled(value)
        self._arguments.append(spelled if self._is_positional else f"{name}={spelled}")
        return value

    def optional(self, name, value, default):
        """Gives an attribute this value, or omits it. Returns the value that then holds."""
        if value is not None and self.chance(0.7):
            return self.attribute(name, value)
        self.by_name()
        self.facts[name] = default
        return default

    def settled(self, name, value, default):
        """Gives an attribute a value that other draws rest on, so only its default is omitted."""
        if value == default:
            return self.optional(name, value, default)
        return self.attribute(name, value)

    def flag(self, name, default=False):
        return self.optional(name, self.chance(), default)

    def by_name(self):
        """Names all further attributes, since one before them is left out."""
        self._is_positional = False

    def torch(self, expression, **facts):
        """Sets the twin in torch. It sees the operands as a, b, c and so on, and the facts."""
        self.torch_twin = expression
        self.facts |= facts

    def onnx(self, op, *inputs, **attributes):
        """Sets the twin in ONNX. An input is an operand's name or an array; the default is all."""
        self.onnx_twin = (op, inputs or tuple(self.operands), attributes)

    @property
    def dtype(self):
        return next((operand.dtype for operand in self.operands.values()), "")

    @property
    def expression(self):
        call = f"{'' if self.is_relay else 'R.'}{self.op}({', '.join(self._arguments)})"
        if self.item is None:
            return call
        return f"({call}).{self.item}" if self.is_relay else f"{call}[{self.item}]"

    @property
    def program(self):
        if self.is_relay:
            form = "%{}: Tensor[({}), {}]"
            whole = '#[version = "0.0.5"]\ndef @main({}) {{ {} }}\n'
        else:
            form = '{}: R.Tensor([{}], "{}")'
            whole = "@R.function\ndef main({}):\n    y = {}\n    return y\n"
        parameters = [
            form.format(name, ", ".join(map(str, operand.shape)), operand.dtype)
            for name, operand in self.operands.items()
        ]
        return whole.format(", ".join(parameters), self.expression)

    def _spelled(self, value):
        if isinstance(value, Code):
            return value
        if isinstance(value, str):
            return f'"{value}"'
        if isinstance(value, list):
            return f"[{', '.join(map(self._spelled, value))}]"
        return f"{value}f" if self.is_relay and isinstance(value, float) else str(value)

    def _tensors(self, kind):
        """Draws again while the call is undefined on them, and at last takes tamer values."""
        for tried in [*[kind] * _TRIES, *["usual"] * _TRIES, "ones", "zeros"]:
            with np.errstate(all="ignore"):
                arrays = {name: self._array(x, tried) for name, x in self.operands.items()}
                if self.is_defined(*arrays.values()):
                    break
        return arrays

    def _array(self, operand, kind):
        shape = operand.shape
        if operand.values is not None:
            values = operand.values() if callable(operand.values) else operand.values
        elif kind in ("ones", "zeros"):
            values = np.full(shape, int(kind == "ones"))
        elif operand.dtype == "bool":
            values = self.rng.random(shape) < self.pick(0.1, 0.5, 0.9)
        elif is_float(operand.dtype):
            values = self._floats(shape, ml_dtypes.finfo(operand.dtype), kind)
        else:
            values = self._integers(shape, np.iinfo(operand.dtype), kind)
        return np.array(np.abs(values) if operand.is_positive else values).astype(operand.dtype)

    def _floats(self, shape, limits, kind):
        values = self.rng.uniform(-2, 2, shape)
        most = float(limits.max)
        if kind == "scaled":
            scale = self.pick(1e-6, 1e-3, 0.4, 0.4, 8, 50, 300, most**0.5, most / 8)
            return (values + self.pick(0, 0, 0, 3, -3, 300)).clip(
                -most / scale, most / scale
            ) * scale
        if kind == "extreme":
            exact = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 2, -3]
            ends = [most, -most, float(limits.tiny), float(limits.smallest_subnormal)]
            return self._sprinkled(values, self.pick(exact, exact + ends, ends))
        if kind == "not finite":
            infinite = [np.inf, -np.inf]
            return self._sprinkled(values, self.pick([np.nan], infinite, [np.nan, 0, *infinite]))
        return values

    def _integers(self, shape, limits, kind):
        reach = {"scaled": self.pick(100, 2**14, 2**26, limits.max)}.get(kind, 9)
        span = (max(limits.min, -reach), min(limits.max, reach))
        values = self.rng.integers(*span, shape, limits.dtype, endpoint=True)
        if kind in ("usual", "scaled"):
            return values
        return self._sprinkled(values, [limits.min, limits.max, limits.max - 1, 0, 1])

    def _sprinkled(self, values, special):
        values = np.array(values)
        count = self.pick(1, 2, 1 + values.size // 3) if values.size else 0
        for at in self.rng.integers(values.size or 1, size=count):
            values.flat[at] = self.pick(*special)
        return values

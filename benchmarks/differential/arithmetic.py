"""Draws calls of elementwise operators, reductions, scans and quantisation."""

import operator

import numpy as np

from differential.drawing import (
    ANY,
    FLOATS,
    INTEGERS,
    MOSTLY_FLOATS,
    NUMBERS,
    SIGNED,
    draws,
    is_float,
)

WIDE_INTEGERS = ("int32", "int64", "uint32", "uint64")
_IN_TORCH = {
    "bitwise_not": "~a",
    "copy": "a",
    "annotation.stop_fusion": "a",
    "grad.no_grad": "a",
    "grad.start_checkpoint": "a",
    "grad.end_checkpoint": "a",
    "nn.gelu": "F.gelu(a)",
    "nn.gelu_tanh": "F.gelu(a, approximate='tanh')",
    "nn.relu": "F.relu(a)",
    "nn.selu": "F.selu(a)",
    "nn.silu": "F.silu(a)",
    "divide": "a / b if a.is_floating_point() else torch.div(a, b, rounding_mode='trunc')",
    "equal": "a == b",
    "floor_divide": "torch.floor(own(a / b)) if a.is_floating_point() else a // b",
    "floor_mod": "torch.remainder(a, b)",
    "left_shift": "a << b",
    "log_add_exp": "torch.logaddexp(a, b)",
    "mod": "torch.fmod(a, b)",
    "power": "a ** b",
    "right_shift": "a >> b",
    "trunc_divide": "torch.trunc(own(a / b)) if a.is_floating_point() else "
    "torch.div(a, b, rounding_mode='trunc')",
    "trunc_mod": "torch.fmod(a, b)",
}
_IN_ONNX = """abs Abs, acos Acos, acosh Acosh, asin Asin, asinh Asinh, atan Atan, atanh Atanh,
    ceil Ceil, cos Cos, cosh Cosh, erf Erf, exp Exp, floor Floor, isinf IsInf, isnan IsNaN, log Log,
    negative Neg, round Round, sigmoid Sigmoid, sign Sign, sin Sin, sinh Sinh, sqrt Sqrt, tan Tan,
    tanh Tanh, nn.gelu Gelu, nn.relu Relu, nn.selu Selu, bitwise_not BitwiseNot, add Add,
    subtract Sub, multiply Mul, divide Div, power Pow, equal Equal, less Less, greater Greater,
    less_equal LessOrEqual, greater_equal GreaterOrEqual, maximum Max, minimum Min,
    bitwise_and BitwiseAnd, bitwise_or BitwiseOr, bitwise_xor BitwiseXor, sum ReduceSum,
    prod ReduceProd, mean ReduceMean, max ReduceMax, min ReduceMin, argmax ArgMax, argmin ArgMin,
    nn.softmax Softmax, nn.log_softmax LogSoftmax"""
IN_ONNX = dict(map(str.split, _IN_ONNX.split(",")))
_EXACT = {
    "abs": abs,
    "add": operator.add,
    "ewise_fma": lambda a, b, c: abs(a * b) + abs(c),
    "multiply": operator.mul,
    "negative": operator.neg,
    "square": lambda a: a * a,
    "subtract": operator.sub,
}


def _fits(numbers, dtype):
    limits = np.iinfo(dtype)
    return bool(np.all((numbers >= limits.min) & (numbers <= limits.max)))


def keep_sums_small(call, dtype):
    """Keeps a sum of products of wide integers from overflowing, which is undefined."""
    if dtype in WIDE_INTEGERS:
        call.is_defined = lambda *arrays: all((abs(x.astype(float)) < 200).all() for x in arrays)


def _elementwise(call):
    if call.op in _EXACT and call.dtype in WIDE_INTEGERS:
        call.is_defined = lambda *arrays: _fits(
            _EXACT[call.op](*(x.astype(object) for x in arrays)), call.dtype
        )
    call.torch(_IN_TORCH.get(call.op, f"torch.{call.op}({', '.join(call.operands)})"))
    if call.op in IN_ONNX:
        call.onnx(IN_ONNX[call.op])


def _unary(dtypes):
    def draw(call):
        call.data(call.shape(0, 3, may_be_empty=True), dtypes)
        _elementwise(call)

    return draw


draws(
    "acos acosh asin asinh atan atanh cos cosh erf exp log rsqrt sigmoid sin sinh sqrt tan tanh",
    relay="log2 log10",
    relax="nn.gelu nn.gelu_tanh nn.selu nn.silu",
)(_unary(FLOATS))
draws("ceil floor round trunc isfinite isinf isnan")(_unary(MOSTLY_FLOATS))
draws("abs negative sign nn.relu", relax="square")(_unary(NUMBERS))
draws("bitwise_not")(_unary([*INTEGERS, "bool"]))
draws("logical_not")(_unary(["bool"]))
draws(
    relay="copy annotation.stop_fusion",
    relax="grad.no_grad grad.start_checkpoint grad.end_checkpoint",
)(_unary(ANY))


def _binary(dtypes):
    def draw(call):
        shape = call.shape(0, 3, may_be_empty=True)
        dtype = call.data(call.narrowed(shape), dtypes)
        call.tensor(call.narrowed(shape), dtype)
        _elementwise(call)

    return draw


draws("add subtract multiply maximum minimum")(_binary(NUMBERS))
draws("equal not_equal less less_equal greater greater_equal")(_binary(ANY))
draws("bitwise_and bitwise_or bitwise_xor")(_binary([*INTEGERS, "bool"]))
draws("logical_and logical_or logical_xor")(_binary(["bool"]))
draws("power", relax="atan2 log_add_exp")(_binary(FLOATS))


@draws("divide floor_divide mod floor_mod", relay="trunc_divide trunc_mod")
def division(call):
    _binary(NUMBERS)(call)
    if not is_float(call.dtype):
        least = np.iinfo(call.dtype).min
        call.is_defined = lambda a, b: b.all() and not (least and ((a == least) & (b == -1)).any())
    if call.op in ("mod", "trunc_mod"):
        call.onnx("Mod", fmod=1)


@draws("left_shift right_shift")
def shift(call):
    shape = call.shape(0, 3)
    dtype = call.data(shape, INTEGERS)
    call.tensor(shape, dtype, lambda: call.rng.integers(np.iinfo(dtype).bits, size=shape))
    _elementwise(call)


@draws(relax="ewise_fma")
def fused_multiply_add(call):
    shape = call.shape()
    dtype = call.data(shape, MOSTLY_FLOATS)
    call.tensor(shape, dtype)
    call.tensor(shape, dtype)
    _elementwise(call)
    call.torch("a * b + c")


@draws("where")
def where(call):
    shape = call.shape(0, 3)
    call.data(call.narrowed(shape), ["bool"] * 40 + NUMBERS)
    call.tensor(call.narrowed(shape), call.data(call.narrowed(shape), ANY))
    call.torch("torch.where(a != 0, b, c)")
    call.onnx("Where")


@draws(relay="cast cast_like", relax="astype")
def cast(call):
    source = call.data(call.shape(0, 3), ANY)
    target = call.pick(*ANY, "bool")
    if call.op == "cast_like":
        call.tensor([2], target)
    else:
        call.attribute("dtype", target)
    if is_float(source) and target in INTEGERS:
        call.is_defined = lambda a, *_: _fits(np.trunc(a.astype(float)) * (1 + 1e-9), target)
    call.torch("a.to(getattr(torch, target))", target=target)


@draws("clip")
def clip(call):
    dtype = call.data(call.shape(), NUMBERS)
    bounds = [-300, -3, -1, 0, 1, 6, 127, 70000]
    if is_float(dtype) or call.chance(0.2):
        bounds = [*map(float, bounds), -1.5, 0.25, 2.5]
    low, high = sorted([call.pick(*bounds), call.pick(*bounds)], reverse=call.chance(0.05))
    call.attribute("a_min" if call.is_relay else "min", float(low) if call.is_relay else low)
    call.attribute("a_max" if call.is_relay else "max", float(high) if call.is_relay else high)
    call.torch("torch.clamp(a, low, high)", low=low, high=high)


@draws(relay="nn.leaky_relu", relax="nn.leakyrelu")
def leaky_relu(call):
    call.data(call.shape(), FLOATS)
    slope = call.pick(0.0, 0.125, -0.5, 1.0, 3.0)
    alpha = call.optional("alpha", slope, 0.25 if call.is_relay else 0.01)
    call.torch("F.leaky_relu(a, alpha)")
    call.onnx("LeakyRelu", alpha=alpha)


@draws("nn.prelu", relay="nn.bias_add")
def along_an_axis(call):
    shape = call.shape(2)
    axis = call.pick(1, call.axis(len(shape)))
    call.tensor([shape[axis]], call.data(shape, FLOATS))
    call.settled("axis", axis, 1)
    if call.op == "nn.prelu":
        call.torch("F.prelu(a.movedim(axis, 1), b).movedim(1, axis)")
    else:
        call.torch("(a.movedim(axis, -1) + b).movedim(-1, axis)")


@draws(relax="nn.softplus")
def softplus(call):
    call.data(call.shape(), FLOATS)
    beta = call.optional("beta", call.pick(0.5, 1.0, 2.0, 10.0), 1.0)
    threshold = call.optional("threshold", call.pick(1.0, 5.0, 20.0, 100.0), 20.0)
    call.torch("F.softplus(a, beta, threshold)")
    if (beta, threshold) == (1, 20):
        call.onnx("Softplus")


@draws("nn.softmax nn.log_softmax")
def softmax(call):
    shape = call.shape()
    call.data(shape, FLOATS)
    axis = call.optional("axis", call.axis(len(shape)), -1)
    call.torch(f"F.{call.op[3:]}(a, axis)")
    call.onnx(IN_ONNX[call.op], axis=axis)


@draws("nn.cross_entropy_with_logits")
def cross_entropy(call):
    shape = call.shape(2, 2) if call.is_relay else call.shape(1, 3)
    call.tensor(shape, call.data(shape, FLOATS))
    call.torch("-(a * b).sum() / (len(a) if a.ndim > 1 else 1)")


def _reduced_axes(call, rank):
    axes = call.optional("axis", call.axes(rank, least=int(call.chance(0.95))), None)
    call.flag("keepdims")
    named = {axis % rank for axis in axes or range(rank)}
    if call.is_relay and call.flag("exclude"):
        named = set(range(rank)) - named
    call.facts["axes"] = sorted(named)
    return sorted(named)


@draws("sum prod mean max min", relay="all any", relax="std")
def reduction(call):
    shape = call.shape(may_be_empty=True)
    dtype = call.data(shape, ["bool"] if call.op in ("all", "any") else MOSTLY_FLOATS)
    axes = _reduced_axes(call, len(shape))
    if call.op == "prod" and dtype in WIDE_INTEGERS:
        call.is_defined = lambda a: (
            np.abs(a.astype(float)).clip(1).prod(tuple(axes)).max(initial=0) < 2**31
        )
    elif call.op not in ("max", "min"):
        keep_sums_small(call, dtype)
    method = {"max": "amax(-1)", "min": "amin(-1)", "std": "std(-1, correction=0)"}
    call.torch(f"reduced(a, axes, keepdims, lambda x: x.{method.get(call.op, call.op + '(-1)')})")
    if call.op in IN_ONNX and axes:
        call.onnx(IN_ONNX[call.op], "a", np.int64(axes), keepdims=int(call.facts["keepdims"]))


@draws("variance")
def variance(call):
    shape = call.shape()
    dtype = call.data(shape, FLOATS)
    if not call.is_relay:
        _reduced_axes(call, len(shape))
        call.torch("reduced(a, axes, keepdims, lambda x: x.var(-1, correction=0))")
        return
    axes = call.axes(len(shape))
    is_excluded = len(axes) < len(shape) and call.chance(0.3)
    taken = [at for at in range(len(shape)) if (at in np.mod(axes, len(shape))) != is_excluded]
    call.tensor([1 if at in taken else size for at, size in enumerate(shape)], dtype)
    call.attribute("axis", axes)
    call.attribute("exclude", is_excluded)
    call.flag("keepdims")
    call.flag("unbiased")
    twin = "reduced((a - b) ** 2, axes, keepdims, lambda x: x.sum(-1) / (x.shape[-1] - unbiased))"
    call.torch(twin, axes=taken)


@draws("argmax argmin")
def position(call):
    shape = call.shape()
    call.data(shape, NUMBERS)
    if call.is_relay:
        axes = _reduced_axes(call, len(shape))
        is_last = call.flag("select_last_index")
    else:
        axis = call.optional("axis", call.axis(len(shape)), None)
        axes = list(range(len(shape))) if axis is None else [axis % len(shape)]
        call.flag("keepdims")
        is_last = False
    found = f"x.shape[-1] - 1 - x.flip(-1).{call.op}(-1)" if is_last else f"x.{call.op}(-1)"
    call.torch(f"reduced(a, axes, keepdims, lambda x: {found})", axes=axes)
    if len(axes) == 1:
        keepdims = int(call.facts["keepdims"])
        call.onnx(IN_ONNX[call.op], axis=axes[0], keepdims=keepdims, select_last_index=int(is_last))


@draws("cumsum cumprod")
def scan(call):
    shape = call.shape(1, 3)
    source = call.data(shape, [*MOSTLY_FLOATS, "bool"])
    axis = call.optional("axis", call.axis(len(shape)), None)
    choices = ["float32", "float64", "float16"] if is_float(source) else [*SIGNED, "float32"]
    dtype = call.optional("dtype", call.pick(None, call.pick(*choices)), source)
    exclusive = call.flag("exclusive")
    if call.is_relay:
        call.attribute("attrs_type_key", "relay.attrs.ScanopAttrs")
    if call.op == "cumsum":
        keep_sums_small(call, dtype)
    elif dtype in WIDE_INTEGERS:
        call.is_defined = lambda a: np.abs(a.astype(float)).clip(1).prod(axis).max() < 2**31
    call.torch(f"scanned(own(a, dtype), axis, exclusive, torch.{call.op})")
    if call.op == "cumsum" and axis is not None and dtype == source:
        call.onnx("CumSum", "a", np.int64(axis), exclusive=int(exclusive))


def _scale_and_zero(call, shape, zero_dtype):
    axis = call.pick(-1, call.axis(len(shape)))
    per_axis = call.pick([], [shape[axis]])
    scales = [0.003, 0.02, 0.25, 0.5, 1, 7, 1000]
    call.tensor(per_axis, "float32", lambda: call.rng.choice(scales, per_axis))
    least = 0 if zero_dtype.startswith("u") else -20
    call.tensor(per_axis, zero_dtype, lambda: call.rng.integers(least, 20, per_axis))
    call.settled("axis", axis, -1)


def _out_dtype(call, dtype, default):
    if call.is_relay:
        return call.attribute("out_dtype", dtype)
    return call.optional("out_dtype", dtype, default)


@draws(relay="qnn.quantize", relax="quantize")
def quantize(call):
    shape = call.shape()
    call.data(shape, ["float32", "float32", "float16"])
    _scale_and_zero(call, shape, "int32" if call.is_relay else "int8")
    limits = np.iinfo(_out_dtype(call, call.pick("int8", "uint8", "int16", "uint16"), "int8"))
    twin = (
        "(torch.round(own(a.movedim(axis, -1) / b, 'float32')) + c).clamp(*ends).movedim(-1, axis)"
    )
    call.torch(twin, ends=(limits.min, limits.max))
    if call.operands["c"].dtype == limits.dtype and call.dtype == "float32":
        call.onnx("QuantizeLinear", axis=call.facts["axis"])


@draws(relay="qnn.dequantize", relax="dequantize")
def dequantize(call):
    shape = call.shape()
    dtype = call.data(shape, ["int8", "int8", "uint8", "int16", "uint16", "int32"])
    _scale_and_zero(call, shape, "int32" if call.is_relay else "int8")
    out_dtype = _out_dtype(call, call.pick("float32", "float16"), "float32")
    call.is_defined = lambda a, *_: (np.abs(a.astype(float)) < 2**31 - 100).all()
    call.torch("((a.double().movedim(axis, -1) - c) * b).movedim(-1, axis)")
    if call.operands["c"].dtype == dtype and out_dtype == "float32":
        call.onnx("DequantizeLinear", axis=call.facts["axis"])

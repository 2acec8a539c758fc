"""Draws calls of the operators that make, move, index and sort elements."""

import math

import numpy as np

from differential.arithmetic import keep_sums_small
from differential.drawing import ANY, FLOATS, INDICES, MOSTLY_FLOATS, NUMBERS, Code, draws, is_float

_LARGEST = 2**63 - 1


def _shape(call, name, sizes):
    """Gives a shape as an attribute, or as a tensor if the operator is a dynamic one."""
    if call.op.startswith("dyn."):
        call.fixed(sizes)
    elif call.is_relay:
        call.attribute(name, sizes)
    else:
        call.attribute(name, Code(f"R.shape({sizes})"))
    call.facts["sizes"] = sizes


def _indices(call, shape, least, below, dtype=None):
    return call.operand(
        shape, dtype or call.pick(*INDICES), lambda: call.rng.integers(least, below, shape)
    )


@draws("zeros ones full", relay="dyn.zeros dyn.ones dyn.full")
def filled(call):
    dtype = call.pick(*ANY)
    is_full = call.op.endswith("full")
    sizes = call.shape(int(call.op.startswith("dyn.")))
    if is_full and call.is_relay:
        call.tensor([], dtype)
    if is_full and not call.is_relay:
        call.argument(Code(f"R.shape({sizes})"))
        call.tensor([], dtype)
    else:
        _shape(call, "shape", sizes)
    if call.op.startswith("dyn."):
        call.attribute("shape", None)
    call.attribute("dtype", dtype)
    value = "a" if is_full else int(call.op.endswith("ones"))
    call.torch(f"torch.as_tensor({value}).expand(sizes)", sizes=sizes)


@draws("zeros_like ones_like full_like")
def filled_like(call):
    call.data(call.shape(0), ANY)
    if call.op == "full_like":
        call.tensor([], call.pick(*NUMBERS), lambda: call.pick(0, 1, 2.75, 100))
    dtype = call.dtype if call.is_relay else call.optional("dtype", call.pick(*ANY), call.dtype)
    value = "b" if call.op == "full_like" else int(call.op == "ones_like")
    call.torch(f"own(torch.as_tensor({value}), dtype).expand(a.shape)", dtype=dtype)


@draws(relax="eye eye_like")
def eye(call):
    rows = call.number(1, 5)
    if call.op == "eye":
        call.argument(rows)
        columns = call.optional("m", call.number(1, 5), rows)
    else:
        columns = call.number(1, 5)
        call.data([rows, columns], NUMBERS)
    call.optional("k", call.number(-6, 6), 0)
    call.optional("dtype", call.pick(*NUMBERS), None)
    call.torch("torch.ones(sizes).triu(k).tril(k)", sizes=[rows, columns])


@draws("arange")
def arange(call):
    dtype = call.pick("float32", "float32", "float64", "int32", "int64")
    step = call.pick(1, 2, 3, -1, -2)
    start = call.number(-5, 5)
    end = start + call.number(1, 12) * int(np.sign(step))
    if is_float(dtype):
        unit = call.pick(1.0, 0.5, 0.1, 0.3)
        start, end, step = (round(number * unit, 3) for number in (start, end, step))
    suffix = {"float32": "f", "float64": "f64", "int32": "", "int64": "i64"}[dtype] * call.is_relay
    for number in (start, end, step):
        call.argument(Code(f"{number}{suffix}"))
    for at, name in enumerate(["start", "stop", "step"] * call.is_relay):
        call.attribute(name, Code(f"meta[relay.Constant][{at}]"))
    call.torch("torch.arange(*span, dtype=torch.float64)", span=(start, end, step))
    call.attribute("dtype", dtype)


@draws("shape_of", relay="ndarray_size", relax="size shape_to_tensor tensor_to_shape")
def measure(call):
    shape = call.shape()
    if call.op == "shape_to_tensor":
        call.argument(Code(f"R.shape({shape})"))
    elif call.op == "tensor_to_shape":
        call.fixed(shape)
    else:
        call.data(shape, ANY)
    if call.is_relay:
        call.attribute("dtype", call.pick(*INDICES))
    call.torch("torch.tensor(sizes)", sizes=math.prod(shape) if "size" in call.op else shape)


@draws("reshape", relay="dyn.reshape")
def reshape(call):
    shape = call.shape(may_be_empty=True)
    call.data(shape, ANY)
    sizes = [int(size) for size in call.rng.permutation([*shape, 1])]
    sizes[:2] = [sizes[0] * sizes[1]]
    asked = [0 if n == m and call.chance(0.3) else n for n, m in zip(sizes, shape, strict=True)]
    if call.chance():
        asked[call.axis(len(asked))] = -1
    if call.is_relay:
        _shape(call, "newshape", asked)
        if call.op == "dyn.reshape":
            call.attribute("newshape", [])
    else:
        call.attribute("shape", asked)
    if 0 not in shape:
        call.torch("a.reshape(sizes)", sizes=sizes)
        call.onnx("Reshape", "a", np.int64(asked))


@draws(relay="reshape_like")
def reshape_like(call):
    shape = call.shape(2)
    dtype = call.data(shape, ANY)
    kept = call.pick(0, 1)
    skipped = call.pick(0, 1)
    call.tensor([3] * skipped + shape[kept:][::-1], dtype)
    call.attribute("lhs_begin", kept - len(shape) * call.chance(0.3))
    call.attribute("rhs_begin", skipped)
    call.torch("a.reshape(sizes)", sizes=shape[:kept] + shape[kept:][::-1])


@draws("nn.batch_flatten nn.dropout", relax="flatten")
def flatten(call):
    call.data(call.shape(2), FLOATS if call.op == "nn.dropout" else ANY)
    if call.op == "nn.dropout":
        call.optional("rate", 0.25, 0.5)
        call.item = 0
    twins = {"flatten": "a.flatten()", "nn.batch_flatten": "a.flatten(1)"}
    call.torch(twins.get(call.op, "F.dropout(a, training=False)"))


@draws("broadcast_to collapse_sum_to collapse_sum_like", relay="dyn.broadcast_to broadcast_to_like")
def broadcast(call):
    large = call.shape()
    small = call.narrowed(large)
    is_sum = call.op.startswith("collapse")
    dtype = call.data(large if is_sum else small, MOSTLY_FLOATS if is_sum else ANY)
    sizes = small if is_sum else large
    if call.op.endswith("like"):
        call.tensor(sizes, dtype)
    elif call.op == "collapse_sum_to" and call.is_relay:
        call.fixed(sizes, "int32")
        call.attribute("shape", sizes)
        call.attribute("attrs_type_key", "relay.attrs.InitOpAttrs")
    else:
        _shape(call, "shape", sizes)
    if call.op == "dyn.broadcast_to":
        call.attribute("shape", None)
    if is_sum:
        keep_sums_small(call, dtype)
    call.torch("a.sum_to_size(sizes)" if is_sum else "a.expand(sizes)", sizes=sizes)


@draws("expand_dims", relay="dyn.expand_dims")
def expand_dims(call):
    shape = call.shape(0, 3)
    call.data(shape, ANY)
    count = call.number(1, 2)
    rank = len(shape) + count
    if call.is_relay:
        axis = call.axis(len(shape) + 1)
        if call.op == "expand_dims":
            call.attribute("axis", axis)
        else:
            call.fixed(axis % (len(shape) + 1))
            call.attribute("attrs_type_key", "relay.attrs.DynExpandDimsAttrs")
        count = call.optional("num_newaxis", count, 1)
        axes = [axis % (len(shape) + 1) + at for at in range(count)]
    else:
        axes = call.attribute("axis", call.axes(rank, least=rank)[:count])
    call.onnx("Unsqueeze", "a", np.int64(axes))


@draws("squeeze", relay="dyn.squeeze")
def squeeze(call):
    shape = call.shape(2)
    axes = call.axes(len(shape), least=int(call.chance(0.9)))
    for axis in axes:
        shape[axis] = 1
    call.data(shape, ANY)
    if call.op == "dyn.squeeze":
        axes = [axis % len(shape) for axis in axes]
        call.fixed(axes)
    else:
        axes = call.optional("axis", axes, None)
    call.torch("a.squeeze() if axes is None else a.squeeze(axes)", axes=axes)


@draws(relay="transpose", relax="permute_dims")
def transpose(call):
    shape = call.shape()
    call.data(shape, ANY)
    axes = call.axes(len(shape), least=len(shape))
    axes = call.pick(axes, axes, None)
    call.settled("axes", axes, [] if call.is_relay else None)  # Relay has no default.
    call.torch("a.permute(axes)", axes=axes or list(range(len(shape)))[::-1])


@draws(relay="reverse", relax="flip")
def flip(call):
    shape = call.shape()
    call.data(shape, ANY)
    call.attribute("axis", call.axis(len(shape)))
    call.torch("a.flip(axis)")


@draws("stack", relay="concatenate", relax="concat")
def join(call):
    shape = call.shape(1, 3)
    dtype = call.pick(*ANY)
    axis = call.pick(0, call.axis(len(shape) + (call.op == "stack")))
    parts = []
    for _ in range(call.number(1, 3)):
        if call.op != "stack":
            shape[axis] = call.number(int(call.chance(0.9)), 4)
        parts.append(call.operand(shape, dtype))
    call.tuple_of(parts)
    call.settled("axis", axis, 0)
    call.torch(
        f"torch.{'stack' if call.op == 'stack' else 'cat'}([{', '.join(call.operands)}], axis)"
    )


@draws("split")
def split(call):
    shape = call.shape()
    axis = call.pick(0, call.axis(len(shape)))
    count = call.number(2, 3)
    shape[axis] = count * call.number(1, 3) + call.chance(0.3)
    call.data(shape, ANY)
    points = sorted(call.rng.permutation(shape[axis] + 1)[: count - 1].tolist())
    way = call.attribute("indices_or_sections", call.pick(count, points))
    call.settled("axis", axis, 0)
    call.item = call.number(0, count - 1)
    function = "chunk" if way == count else "tensor_split"
    call.torch(f"a.{function}(indices_or_sections, axis)[{call.item}]")


@draws("repeat")
def repeat(call):
    shape = call.shape()
    call.data(shape, ANY)
    call.attribute("repeats", call.number(1, 3))
    axis = call.axis(len(shape))
    call.settled("axis", axis if call.is_relay else call.pick(axis, axis, None), None)
    call.torch("a.repeat_interleave(repeats, axis)")


@draws("tile", relay="dyn.tile")
def tile(call):
    call.data(call.shape(1, 3), ANY)
    times = call.numbers(call.number(1, 4), 1, 3)
    if call.op == "dyn.tile":
        call.fixed(times)
        call.attribute("reps", [])
    else:
        call.attribute("reps" if call.is_relay else "repeats", times)
    call.torch("a.tile(times)", times=times)


@draws("meshgrid")
def meshgrid(call):
    dtype = call.pick(*NUMBERS)
    count = call.number(2, 3)
    call.tuple_of([call.operand([call.number(1, 4)], dtype) for _ in range(count)])
    call.optional("indexing", call.pick("ij", "xy"), "ij")
    call.item = call.number(0, count - 1)
    call.torch(f"torch.meshgrid({', '.join(call.operands)}, indexing=indexing)[{call.item}]")


@draws(relay="trilu", relax="tril triu")
def triangle(call):
    call.data(call.shape(2), ANY)
    k = call.number(-4, 4)
    if call.is_relay:
        call.fixed(k, "int32")
        is_upper = call.attribute("upper", call.chance())
        call.attribute("attrs_type_key", "relay.attrs.TriluAttrs")
    else:
        k = call.optional("k", k, 0)
        is_upper = call.op == "triu"
    call.torch("a.triu(k)" if is_upper else "a.tril(k)", k=k)
    call.onnx("Trilu", "a", np.int64(k), upper=int(is_upper))


@draws("strided_slice", relay="dyn.strided_slice", relax="dynamic_strided_slice")
def strided_slice(call):
    shape = call.shape()
    call.data(shape, ANY)
    is_static = call.op == "strided_slice"
    names_axes = is_static and (not call.is_relay or call.chance())
    axes = call.axes(len(shape)) if names_axes else list(range(len(shape)))
    if is_static and not names_axes:
        axes = axes[: call.number(1, len(axes))]
    strides = [call.pick(1, 1, 1, 2, 3, -1, -2) for _ in axes]
    begin = []
    end = []
    for axis, stride in zip(axes, strides, strict=True):
        size = shape[axis]
        ends = sorted(call.numbers(2, 0, size), reverse=(stride < 0) == call.chance(0.9))
        beyond = [call.pick(at, at, at - size, at - size - 2, at + 3) for at in ends]
        begin.append(beyond[0])
        end.append(beyond[1] if call.chance(0.85) else (2**31 - 1) * int(np.sign(stride)))
    if not is_static:
        for numbers in (begin, end, strides):
            call.fixed(numbers)
        for name in ("begin", "end", "strides", "axes") if call.is_relay else ():
            call.attribute(name, None)
    elif call.is_relay:
        if call.optional("slice_mode", call.pick("end", "end", "size"), "end") == "size":
            strides = [1] * len(axes)
            begin = [call.number(0, shape[axis] - 1) for axis in axes]
            sizes = call.attribute("end", [call.pick(-1, 1, 2, 7) for _ in axes])
            end = [_LARGEST if n < 0 else at + n for at, n in zip(begin, sizes, strict=True)]
        else:
            call.attribute("end", end)
        call.attribute("begin", begin)
        call.attribute("strides", strides)
        call.attribute("axes", axes if names_axes else None)
    else:
        for name, numbers in (("axes", axes), ("begin", begin), ("end", end)):
            call.attribute(name, numbers)
        strides = call.optional("strides", strides, [1] * len(axes))
        call.optional("assume_inbound", call.chance(0.2), False)
    call.torch(
        "sliced(a, axes, begin, end, strides)", axes=axes, begin=begin, end=end, strides=strides
    )


@draws(relay="slice_like")
def slice_like(call):
    shape = call.shape()
    dtype = call.data(shape, ANY)
    call.tensor([call.number(1, size) for size in shape], dtype)
    axes = call.attribute("axes", call.pick(None, call.axes(len(shape))))
    call.facts["cut"] = axes or list(range(len(shape)))
    call.torch("sliced(a, cut, [0] * len(cut), [b.shape[at] for at in cut], [1] * len(cut))")


@draws(relax="slice_scatter")
def slice_scatter(call):
    shape = call.shape()
    dtype = call.data(shape, NUMBERS)
    axis = call.pick(0, call.axis(len(shape)))
    start = call.number(0, shape[axis] - 1)
    end = call.number(start + 1, shape[axis])
    step = call.number(1, 3)
    shape[axis] = len(range(start, end, step))
    call.tensor(shape, dtype)
    for name, number in (("start", start), ("end", end), ("step", step)):
        call.attribute(name, number)
    call.settled("axis", axis, 0)
    call.torch("a.slice_scatter(b, axis, start, end, step)")


@draws("nn.pad", relay="dyn.nn.pad nn.mirror_pad")
def pad(call):
    shape = [size + 1 for size in call.shape(1, 3)]
    dtype = call.data(shape, MOSTLY_FLOATS)
    if call.op == "nn.mirror_pad":
        modes = ["REFLECT", "SYMMETRIC"]
    elif call.is_relay:
        modes = ["constant", "constant", "edge", "reflect"]
    else:
        modes = ["constant", "constant", "replicate", "reflect", "circular"]
    mode = call.pick(*modes)
    least = -1 if mode == "constant" and call.chance(0.2) else 0
    pairs = [call.numbers(2, least, min(size - 1, 3) + call.chance(0.05) * 3) for size in shape]
    value = call.pick(0.0, 1.0, 7.0, 2.5)
    if call.op == "nn.mirror_pad":
        call.attribute("mode", mode)
        call.attribute("pad_width", pairs)
    elif call.is_relay:
        if call.op == "dyn.nn.pad":
            call.fixed(pairs)
        call.fixed(value, dtype)
        call.attribute("pad_width", [] if call.op == "dyn.nn.pad" else pairs)
        call.attribute("pad_mode", mode)
    else:
        call.attribute("pad_width", [width for pair in pairs for width in pair])
        if call.release == "0.19":
            call.by_name()
        mode = call.optional("pad_mode", mode, "constant")
        value = call.optional("pad_value", value, 0.0)
    call.facts |= {"mode": mode, "pairs": pairs, "value": value}
    in_onnx = {"replicate": "edge", "circular": "wrap"}.get(mode, mode.lower())
    if mode != "SYMMETRIC":
        call.onnx(
            "Pad", "a", np.int64(pairs).T.ravel(), np.array(value).astype(dtype), mode=in_onnx
        )
    call.torch("padded(a, pairs, mode.lower(), value)")


@draws("take")
def take(call):
    shape = call.shape()
    call.data(shape, ANY)
    may_flatten = call.is_relay or len(shape) == 1
    axis = None if may_flatten and call.chance(0.3) else call.axis(len(shape))
    size = math.prod(shape) if axis is None else shape[axis]
    default = "clip" if call.is_relay else "fast"
    has_modes = call.is_relay or call.release != "0.19"
    mode = call.pick("clip", "wrap", "fast") if has_modes else default
    span = (0, size) if mode == "fast" else (-2 * size - 1, 2 * size + 1)
    call.argument(_indices(call, call.shape(0, 2), *span))
    call.settled("axis", axis, None)
    if has_modes:
        call.settled("mode", mode, default)
    places = "b % size" if mode == "wrap" else "b.clamp(0, size - 1)"
    source = "a.flatten()" if axis is None else "a"
    twin = f"{source}[(slice(None),) * at + (({places}).long(),)]"
    call.torch(twin, size=size, at=(axis or 0) % len(shape), mode=mode)


@draws(relay="gather", relax="gather_elements")
def gather_elements(call):
    shape = call.shape()
    call.data(shape, ANY)
    axis = call.pick(0, call.axis(len(shape)))
    size = shape[axis]
    shape[axis] = call.number(1, 5)
    call.argument(_indices(call, shape, 0, size))
    call.settled("axis", axis, None if call.is_relay else 0)
    call.torch("a.gather(axis, b.long())")
    call.onnx("GatherElements", axis=axis)


@draws("gather_nd")
def gather_nd(call):
    shape = call.shape(2)
    call.data(shape, ANY)
    batch = call.pick(0, 0, 1)
    sizes = shape[batch:][: call.number(1, len(shape) - batch)]
    lead = shape[:batch] + call.shape(1, 2)
    at = 0 if call.is_relay else -1

    def coordinates():
        return np.stack([call.rng.integers(size, size=lead) for size in sizes], at)

    call.tensor(coordinates().shape, "int64", coordinates)
    call.settled("batch_dims", batch, 0)
    one = "x[at.unbind(0)]" if call.is_relay else "x[at.unbind(-1)]"
    rows = "b.unbind(1)" if call.is_relay else "b"
    each = f"torch.stack([{one} for x, at in zip(a, {rows})])"
    call.torch(each if batch else f"(lambda x, at: {one})(a, b)")
    if not call.is_relay:
        call.onnx("GatherND", batch_dims=batch)


@draws("scatter_elements")
def scatter_elements(call):
    shape = call.shape(1, 3)
    dtype = call.data(shape, MOSTLY_FLOATS)
    axis = call.pick(0, call.axis(len(shape)))
    size = shape[axis]
    part = [call.number(1, most) for most in shape]
    reduction = call.pick("update", "update", "add", "mul", "min", "max", "mean")

    def places():
        if reduction != "update":
            return call.rng.integers(-size, size, part)
        whole = [size if at == axis % len(shape) else most for at, most in enumerate(part)]
        return call.rng.random(whole).argsort(axis).take(range(part[axis]), axis)

    call.tensor(part, call.pick(*INDICES), places)
    call.tensor(part, dtype)
    call.settled("axis", axis, 0)
    call.settled("reduction", reduction, "update")
    if reduction in ("add", "mul"):
        keep_sums_small(call, dtype)
    names = {"add": "sum", "mul": "prod", "min": "amin", "max": "amax", "mean": "mean"}
    method = f"scatter_reduce(axis, b.long() % size, c, '{names.get(reduction)}')"
    twin = "a.scatter(axis, b.long(), c)" if reduction == "update" else f"a.{method}"
    call.torch(twin, size=size, reduction=reduction)
    call.onnx("ScatterElements", axis=axis, reduction=reduction.replace("update", "none"))


@draws("scatter_nd")
def scatter_nd(call):
    shape = call.shape(1, 3)
    dtype = call.data(shape, MOSTLY_FLOATS)
    depth = call.number(1, len(shape))
    total = math.prod(shape[:depth])
    count = call.number(1, min(total, 4))
    reduction = call.pick("update", "update", "add", "mul", "min", "max")

    def coordinates():
        flat = call.rng.choice(total, count, replace=reduction != "update")
        return np.stack(np.unravel_index(flat, shape[:depth]), 0 if call.is_relay else -1)

    call.tensor(coordinates().shape, "int64", coordinates)
    call.tensor([count, *shape[depth:]], dtype)
    if call.is_relay:
        call.attribute("mode", reduction)
        call.attribute("attrs_type_key", "relay.attrs.ScatterNDAttrs")
    else:
        call.settled("reduction", reduction, "update")
    if reduction in ("add", "mul"):
        keep_sums_small(call, dtype)
    call.torch(
        f"scattered(a, {'b.T' if call.is_relay else 'b'}, c, reduction)", reduction=reduction
    )
    if not call.is_relay:
        call.onnx("ScatterND", reduction=reduction.replace("update", "none"))


@draws(relay="adv_index", relax="index_tensor")
def index_tensor(call):
    shape = call.shape()
    data = call.operand(shape, call.pick(*ANY))
    common = call.shape(1, 2)
    sizes = shape[: call.number(1, len(shape))]
    indices = [_indices(call, call.narrowed(common) or [1], 0, size, "int64") for size in sizes]
    if call.is_relay:
        call.tuple_of([data, *indices])
    else:
        call.argument(data)
        call.tuple_of(indices)
    call.torch(f"a[{', '.join(list(call.operands)[1:])}]")


@draws(relax="index_put")
def index_put(call):
    shape = call.shape(1, 3)
    dtype = call.data(shape, MOSTLY_FLOATS)
    total = math.prod(shape)
    count = call.number(1, min(total, 4))
    accumulate = call.chance()
    places = np.unravel_index(call.rng.choice(total, count, replace=accumulate), shape)
    back = [at - size * call.chance(0.2) for at, size in zip(places, shape, strict=True)]
    call.tuple_of([call.operand([count], "int64", at) for at in back])
    call.tensor([count], dtype)
    call.settled("accumulate", accumulate, False)
    keep_sums_small(call, dtype)
    *indices, values = list(call.operands)[1:]
    call.torch(f"a.index_put(({', '.join(indices)},), {values}, accumulate)")


@draws("one_hot", relay="dyn.one_hot")
def one_hot(call):
    shape = call.shape(1, 2)
    depth = call.number(1, 5)
    call.argument(_indices(call, shape, call.pick(0, 0, -2), depth + 1))
    on, off = call.pick((1.0, 0.0), (2.5, -1.0), (3, 1))
    for value in (on, off):
        call.argument(value if call.is_relay else Code(f"R.prim_value({value})"))
    if call.op == "dyn.one_hot":
        call.fixed(depth, "int32")
    else:
        call.attribute("depth", depth)
    call.optional("axis", call.number(-1, len(shape)), -1)
    if call.is_relay:
        call.attribute("dtype", "float32" if isinstance(on, float) else "int32")
    twin = "torch.where(a[..., None] == torch.arange(depth), on, off).movedim(-1, axis)"
    call.torch(twin, on=on, off=off, depth=depth)


@draws("reverse_sequence")
def reverse_sequence(call):
    shape = call.shape(2)
    call.data(shape, ANY)
    along, batch = call.pick([1, 0], [0, 1], call.axes(len(shape), least=2)[:2])
    call.argument(_indices(call, [shape[batch]], call.pick(1, -3), shape[along] + call.pick(1, 3)))
    if (along, batch) != (1, 0) or call.chance():
        call.attribute("seq_axis", along)
        call.attribute("batch_axis", batch)
    call.torch("reversed_rows(a, b, along, batch)", along=along, batch=batch)


@draws(relay="nn.depth_to_space nn.space_to_depth", relax="nn.pixel_shuffle")
def blocks(call):
    size = call.number(1, 3)
    batch, depth, height, width = call.numbers(4, 1, 3)
    if call.op == "nn.space_to_depth":
        shape = [batch, depth, height * size, width * size]
    else:
        shape = [batch, depth * size**2, height, width]
    if not call.is_relay:
        call.data(call.pick(shape, shape, shape[1:], [2, *shape]), ANY)
        call.attribute("upscale_factor", size)
        call.torch("F.pixel_shuffle(a, upscale_factor)")
        return
    layout = call.pick("NCHW", "NCHW", "NHWC")
    call.data([shape["NCHW".index(axis)] for axis in layout], ANY)
    call.attribute("block_size", size)
    call.attribute("layout", layout)
    if call.op == "nn.space_to_depth":
        twin = ("SpaceToDepth", {})
    else:
        twin = ("DepthToSpace", {"mode": call.optional("mode", call.pick("DCR", "CRD"), "DCR")})
    if layout == "NCHW":
        call.onnx(twin[0], blocksize=size, **twin[1])


@draws(relay="argwhere", relax="nonzero")
def nonzero(call):
    call.data(call.shape(1, 3), ANY)
    call.torch("a.nonzero()" if call.is_relay else "a.nonzero().T")


def _is_descending(call):
    return not call.flag("is_ascend", True) if call.is_relay else call.flag("descending")


@draws("sort argsort")
def sort(call):
    shape = call.shape(1, 3)
    call.data(shape, MOSTLY_FLOATS)
    call.optional("axis", call.axis(len(shape)), -1)
    is_descending = _is_descending(call)
    if call.op == "argsort":
        call.attribute("dtype", call.pick(*INDICES))
    twin = f"a.sort(axis, is_descending)[{int(call.op == 'argsort')}]"
    call.torch(twin, is_descending=is_descending)


@draws("topk", relay="dyn.topk")
def topk(call):
    shape = call.shape(1, 3)
    call.data(shape, MOSTLY_FLOATS)
    axis = call.pick(-1, call.axis(len(shape)))
    count = call.number(1, shape[axis])
    if call.op == "dyn.topk":
        call.fixed(count)
        call.attribute("k", None)
    else:
        count = call.attribute("k", call.pick(*[count] * 8, 0, shape[axis] + 1))
    call.settled("axis", axis, -1)
    wanted = call.optional("ret_type", call.pick("both", "values", "indices"), "both")
    largest = not call.flag("is_ascend") if call.is_relay else call.flag("largest", True)
    call.attribute("dtype", call.pick(*INDICES))
    call.item = call.pick(0, 1) if wanted == "both" else None
    at = int(wanted == "indices") if call.item is None else call.item
    count = min(count or shape[axis], shape[axis])
    call.torch(f"a.topk(count, axis, largest)[{at}]", count=count, largest=largest)

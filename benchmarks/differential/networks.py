"""Draws calls of products, convolutions, pools, norms and resizing."""

import numpy as np

from differential.arithmetic import keep_sums_small
from differential.drawing import FLOATS, Code, draws, is_float

_MULTIPLIED = [*FLOATS, *FLOATS, "int8", "int8", "uint8", "int16", "int32", "int64"]
_WIDER = {"float16": "float32", "bfloat16": "float32", "float32": "float64", "float64": "float64"}


def _of_each_rank(*names):
    return " ".join(name.format(rank) for name in names for rank in (1, 2, 3))


def _rank(call):
    return int(next(letter for letter in call.op if letter.isdigit()))


def _out_dtype(call):
    wider = _WIDER.get(call.dtype, "int64" if call.dtype == "int64" else "int32")
    narrower = "float16" if call.dtype == "float32" else wider
    dtype = call.optional("out_dtype", call.pick(None, None, wider, wider, narrower), call.dtype)
    if not call.dtype.endswith("8"):
        keep_sums_small(call, dtype)
    return dtype


def _images(call, sizes, dtypes):
    """Adds data whose sizes are given channels first, in a drawn layout. Returns both layouts."""
    usual = "NC" + "DHW"[5 - len(sizes) :]
    layout = f"N{usual[2:]}C" if call.chance(0.1 if "transpose" in call.op else 0.33) else usual
    call.data([sizes[usual.index(axis)] for axis in layout], dtypes)
    call.facts |= {"usual": usual, "order": layout}
    return layout, usual


def _in_usual_layout(expression):
    """Returns a twin that applies `expression` to the data with its channels first, as x."""
    return f"moved((lambda x: {expression})(moved(a, order, usual)), usual, order)"


@draws(relax="matmul linear outer")
def matmul(call):
    rows = call.number(1, 5)
    inner = call.pick(1, 2, 5, 33)
    columns = call.number(1, 5)
    batch = call.shape(0, 2)
    left = call.pick([inner], *[[*call.narrowed(batch), rows, inner]] * 3)
    right = call.pick([inner], *[[*call.narrowed(batch), inner, columns]] * 3)
    if call.op == "outer":
        call.tensor([columns], call.data([rows], _MULTIPLIED))
        keep_sums_small(call, call.dtype)
        call.torch("torch.outer(a, b)")
    elif call.op == "matmul":
        call.tensor(right, call.data(left, _MULTIPLIED))
        if _out_dtype(call) == call.dtype:
            call.onnx("MatMul")
        call.torch("wide(a) @ wide(b)")
    else:
        call.tensor([columns, inner], call.data(left, FLOATS))
        if call.chance():
            call.tensor([columns], call.dtype)
        call.torch(f"F.linear({', '.join(call.operands)})")


@draws(relay="nn.dense nn.matmul nn.batch_matmul")
def dense(call):
    rows = call.number(1, 5)
    inner = call.pick(1, 2, 5, 33)
    columns = call.number(1, 5)
    flips = [False, True] if call.op == "nn.dense" else [call.chance(), call.chance()]
    batch = [call.number(1, 3)] if call.op == "nn.batch_matmul" else []
    dtype = call.data(batch + [rows, inner][:: -1 if flips[0] else 1], _MULTIPLIED)
    call.tensor(
        call.pick(batch, [1] * len(batch)) + [inner, columns][:: -1 if flips[1] else 1], dtype
    )
    if not batch:
        call.attribute("units", call.pick(columns, None))
    if call.op != "nn.dense":
        call.settled("transpose_a", flips[0], False)
        call.settled("transpose_b", flips[1], False)
    _out_dtype(call)
    call.torch(f"wide(a){'.mT' * flips[0]} @ wide(b){'.mT' * flips[1]}")


@draws(relay="qnn.dense qnn.batch_matmul qnn.conv2d")
def quantised_product(call):
    rows, inner, columns = call.numbers(3, 1, 5)
    shapes = {
        "qnn.dense": ([rows, inner], [columns, inner]),
        "qnn.batch_matmul": ([2, rows, inner], [2, columns, inner]),
        "qnn.conv2d": ([1, inner, rows + 2, 4], [columns, inner, 2, 3]),
    }[call.op]
    call.tensor(shapes[1], call.data(shapes[0], ["int8", "uint8"]))
    zeros = call.numbers(2, 0, 9)
    for number in (*zeros, 0.5, 0.25):
        call.argument(number)
    call.attribute("out_dtype", "int32")
    operands = "a.double() - zeros[0], b.double() - zeros[1]"
    if call.op == "qnn.conv2d":
        call.attribute("kernel_size", [2, 3])
        call.attribute("channels", columns)
        call.optional("strides", call.numbers(2, 1, 2), [1, 1])
        call.optional("padding", call.numbers(2, 0, 2), [0, 0])
        call.torch(f"F.conv2d({operands}, None, strides, padding)", zeros=zeros)
    else:
        call.attribute(*(("units", columns) if call.op == "qnn.dense" else ("transpose_b", True)))
        call.torch(f"(lambda x, w: x @ w.mT)({operands})", zeros=zeros)


@draws("einsum")
def einsum(call):
    equation = call.pick(
        *["ij,jk->ik", "ij,kj", "ii->i", "ii", "ij->", "ji", "bij,bjk->bik", "i,j->ij", "i,i"],
        *["ij,j,jk->ki", "...ij,...jk->...ik", "i...->...", "ij,ij->ij", "kj,ji"],
    )
    sizes = {letter: call.number(1, 4) for letter in "bijk*"}
    dtype = call.pick(*_MULTIPLIED)
    terms = equation.split("->")[0].replace("...", "*").split(",")
    call.tuple_of([call.operand([sizes[letter] for letter in term], dtype) for term in terms])
    call.attribute("equation" if call.is_relay else "subscripts", equation)
    keep_sums_small(call, dtype)
    call.torch(f"torch.einsum('{equation}', *map(wide, [{', '.join(call.operands)}]))")
    call.onnx("Einsum", equation=equation)


def _padding(call, rank, most):
    """Gives one width, one for each axis, or all starts and then all ends."""
    given = call.optional("padding", call.numbers(call.pick(1, rank, 2 * rank), 0, most), [0])
    call.facts["pads"] = given * (2 * rank // len(given))
    return call.facts["pads"]


@draws(_of_each_rank("nn.conv{}d", "nn.conv{}d_transpose"))
def convolution(call):
    rank = _rank(call)
    is_transposed = call.op.endswith("transpose")
    groups = call.pick(1, 1, 1, 2, 3)
    taken, made = call.numbers(2, 1, 3)
    kernel = call.numbers(rank, 1, 3)
    dilation = call.pick([1] * rank, call.numbers(rank, 1, 2))
    extents = [
        (size - 1) * step + call.number(1, 4) for size, step in zip(kernel, dilation, strict=True)
    ]
    layout, usual = _images(call, [call.number(1, 2), groups * taken, *extents], _MULTIPLIED)
    order = ("IO" if is_transposed else "OI") + usual[2:]
    sizes = [groups * taken, made, *kernel] if is_transposed else [groups * made, taken, *kernel]
    kernel_layout = order if layout == usual else usual[2:] + call.pick("IO", "IO", "OI")
    call.tensor([sizes[order.index(axis)] for axis in kernel_layout], call.dtype)
    strides = call.optional("strides", call.numbers(rank, 1, 3), [1] * rank)
    pads = _padding(call, rank, 1 if is_transposed else 2)
    options = {"strides": strides, "pads": pads, "dilations": dilation, "group": groups}
    if is_transposed:
        extra = [call.number(0, stride - 1) for stride in strides]
        options["output_padding"] = call.optional("output_padding", extra, [0] * rank)
    call.settled("dilation", dilation, [1] * rank)
    call.settled("groups", groups, 1)
    call.settled("data_layout", layout, usual)
    call.settled("kernel_layout", kernel_layout, order)
    call.by_name()
    if call.is_relay and call.chance(0.8):
        call.attribute("channels", groups * made)
        call.attribute("kernel_size", kernel)
    if _out_dtype(call) == call.dtype and layout == usual:
        call.onnx("ConvTranspose" if is_transposed else "Conv", **options)
    weight = f"moved(wide(b), kernel_layout, '{order}')"
    if is_transposed:
        whole = f"F.conv_transpose{rank}d(wide(x), {weight}, None, strides, 0, 0, groups, dilation)"
        twin = f"widened({whole}, [-n for n in pads], output_padding)"
    else:
        twin = (
            f"F.conv{rank}d(widened(wide(x), pads), {weight}, None, strides, 0, dilation, groups)"
        )
    call.torch(_in_usual_layout(twin))


@draws(_of_each_rank("nn.max_pool{}d", "nn.avg_pool{}d"))
def pool(call):
    rank = _rank(call)
    is_max = "max" in call.op
    window = call.numbers(rank, 1, 3)
    dilation = call.pick([1] * rank, [1] * rank, call.numbers(rank, 1, 2))
    extents = [
        (size - 1) * step + call.number(1, 5) for size, step in zip(window, dilation, strict=True)
    ]
    dtypes = [*FLOATS, "int8", "uint8", "int32"]
    layout, usual = _images(call, [*call.numbers(2, 1, 2), *extents], dtypes)
    call.attribute("pool_size", window)
    strides = call.optional("strides", call.numbers(rank, 1, 3), [1] * rank)
    pads = _padding(call, rank, min(window) - call.chance(0.9))
    call.settled("dilation", dilation, [1] * rank)
    is_ceiled = call.flag("ceil_mode")
    options = {"kernel_shape": window, "strides": strides, "pads": pads, "dilations": dilation}
    if not is_max:
        default = not call.is_relay and call.release != "0.19" and rank != 2
        options["count_include_pad"] = int(call.flag("count_include_pad", default))
        keep_sums_small(call, call.dtype)
    call.by_name()
    call.settled("layout", layout, usual)
    if layout == usual:
        call.onnx("MaxPool" if is_max else "AveragePool", ceil_mode=int(is_ceiled), **options)
    if is_max:
        whole = "widened(x.double(), pads, value=-torch.inf)"
        twin = f"F.max_pool{rank}d({whole}, pool_size, strides, 0, dilation, ceil_mode)"
        call.torch(_in_usual_layout(twin))
    elif pads[:rank] == pads[rank:] and max(dilation) == 1:
        twin = (
            f"F.avg_pool{rank}d(x, pool_size, strides, pads[:{rank}], ceil_mode, count_include_pad)"
        )
        call.torch(_in_usual_layout(twin))


@draws(
    _of_each_rank("nn.adaptive_avg_pool{}d"),
    relay=f"{_of_each_rank('nn.adaptive_max_pool{}d')} nn.global_avg_pool2d nn.global_max_pool2d",
)
def adaptive_pool(call):
    rank = _rank(call)
    extents = call.numbers(rank, 1, 9)
    layout, usual = _images(call, [*call.numbers(2, 1, 2), *extents], FLOATS)
    sizes = [1]
    if "adaptive" in call.op:
        sizes = call.optional("output_size", call.numbers(call.pick(1, rank, rank), 1, 6), extents)
    call.settled("layout", layout, usual)
    twin = f"F.adaptive_{'max' if 'max' in call.op else 'avg'}_pool{rank}d(x, sizes)"
    call.torch(_in_usual_layout(twin), sizes=sizes * (rank // len(sizes)))


def _affine(call):
    epsilon = call.optional("epsilon", call.pick(0.001, 0.5), 1e-5)
    center = call.optional("center", call.chance(0.8), True)
    scale = call.optional("scale", call.chance(0.8), True)
    call.facts["affine"] = center and scale
    return (
        epsilon,
        f"{'b' if scale else 'torch.ones_like(b)'}, {'c' if center else 'torch.zeros_like(c)'}",
    )


def _data_gamma_beta(call, shape, sizes):
    dtype = call.data(shape, FLOATS)
    call.tensor(sizes, dtype)
    call.tensor(sizes, dtype)


@draws("nn.batch_norm")
def batch_norm(call):
    shape = call.shape(2)
    axis = call.pick(1, call.axis(len(shape)))
    _data_gamma_beta(call, shape, [shape[axis]])
    call.tensor([shape[axis]], call.dtype)
    call.tensor([shape[axis]], call.dtype, is_positive=True)
    call.settled("axis", axis, 1 if call.is_relay else None)
    epsilon, weights = _affine(call)
    call.by_name()
    trains = not call.is_relay and (call.release == "0.19" or call.flag("training", True))
    call.item = 0 if call.is_relay else call.pick(0, 0, 0, 0, 1, 2)
    statistics = "None, None" if trains else "d, e"
    twin = f"F.batch_norm(a.movedim(axis, 1), {statistics}, {weights}, trains, 0, epsilon)"
    call.torch([f"{twin}.movedim(1, axis)", "d", "e"][call.item], trains=trains)
    if axis == 1 and call.facts["affine"] and not trains and not call.item:
        call.onnx("BatchNormalization", epsilon=epsilon)


@draws("nn.layer_norm", relax="nn.rms_norm")
def layer_norm(call):
    shape = call.shape(2)
    axes = call.pick([-1], [-2, -1], call.axes(len(shape)))[: 1 if call.is_relay else None]
    sizes = [shape[axis] for axis in axes]
    last = list(range(-len(axes), 0))
    call.facts |= {"taken": axes, "last": last}
    if call.op == "nn.rms_norm":
        call.tensor(sizes, call.data(shape, FLOATS))
        call.settled("axes", axes, [-1])
        call.optional("epsilon", call.pick(0.001, 0.5), 1e-5)
        call.torch("F.rms_norm(a.movedim(taken, last), b.shape, b, epsilon).movedim(last, taken)")
        return
    _data_gamma_beta(call, shape, sizes)
    if call.is_relay:
        call.settled("axis", axes[0], -1)
    else:
        call.attribute("axes", axes)
    epsilon, weights = _affine(call)
    twin = f"F.layer_norm(a.movedim(taken, last), b.shape, {weights}, epsilon)"
    call.torch(f"{twin}.movedim(last, taken)")
    if axes == last and call.facts["affine"]:
        call.onnx("LayerNormalization", axis=last[0], epsilon=epsilon)


@draws("nn.group_norm nn.instance_norm")
def group_norm(call):
    shape = call.shape(3)
    axis = call.pick(1, 1, -1, len(shape) - 1)
    groups = call.number(1, 3)
    shape[axis] = groups * call.number(1, 3)
    _data_gamma_beta(call, shape, [shape[axis]])
    if call.op == "nn.group_norm":
        call.attribute("num_groups", groups)
    else:
        groups = shape[axis]
    if call.is_relay:
        call.settled("axis", axis, 1)
    else:
        call.attribute("channel_axis", axis)
        others = [at for at in range(1, len(shape)) if at != axis % len(shape)]
        call.attribute("axes", [at - len(shape) * call.chance(0.1) for at in others])
    epsilon, weights = _affine(call)
    twin = f"torch.group_norm(a.movedim(axis, 1).contiguous(), groups, {weights}, epsilon)"
    call.torch(f"{twin}.movedim(1, axis)", axis=axis, groups=groups)
    if call.op == "nn.instance_norm" and axis == 1 and call.facts["affine"]:
        call.onnx("InstanceNormalization", epsilon=epsilon)


@draws(relay="nn.lrn")
def local_response_norm(call):
    call.data(call.shape(4), FLOATS)
    size = call.optional("size", call.number(1, 5), 5)
    axis = call.optional("axis", call.pick(1, 3), 1)
    bias = call.optional("bias", call.pick(1.0, 0.5), 2.0)
    alpha = call.optional("alpha", call.pick(0.5, 0.01), 1e-4)
    beta = call.optional("beta", call.pick(0.5, 1.0), 0.75)
    twin = "F.local_response_norm(a.movedim(axis, 1), size, alpha, beta, bias)"
    call.torch(f"{twin}.movedim(1, axis)")
    if axis == 1:
        call.onnx("LRN", size=size, bias=bias, alpha=alpha, beta=beta)


def _resize_twins(call, shape, sizes, method, mode, rounding, alpha=-0.75, exclude=0):
    call.facts |= {"extents": shape[2:], "sizes": sizes, "method": method, "mode": mode}
    call.facts["rounding"] = rounding or ("round" if mode == "align_corners" else "floor")
    wanted = dict(zip(call.facts["usual"], shape[:2] + sizes, strict=True))
    if is_float(call.dtype) or method == "nearest_neighbor":
        call.onnx(
            "Resize",
            *["a", "", "", np.int64([wanted[axis] for axis in call.facts["order"]])],
            mode=method.removesuffix("_neighbor"),
            coordinate_transformation_mode=mode,
            nearest_mode={"round": "round_prefer_ceil"}.get(way := call.facts["rounding"], way),
            cubic_coeff_a=alpha,
            exclude_outside=exclude if method == "cubic" else 0,
        )
    names = {"linear": ["linear", "bilinear", "trilinear"], "cubic": [None, "bicubic", None]}
    name = names.get(method, [None] * 3)[len(sizes) - 1]
    is_usual = method == "linear" or (alpha, exclude) == (-0.75, 0)
    is_centred = mode == "half_pixel" or (mode == "pytorch_half_pixel" and min(sizes) > 1)
    if name and is_usual and (is_centred or mode == "align_corners"):
        twin = f"F.interpolate(x, sizes, mode='{name}', align_corners={not is_centred})"
        call.torch(_in_usual_layout(twin))


@draws("image.resize2d image.resize3d", relay="image.resize1d dyn.image.resize2d")
def resize(call):
    rank = _rank(call)
    most = call.pick(4, 8, 36) if rank < 3 else 6
    shape = [1, call.number(1, 2), *call.numbers(rank, 1, most)]
    sizes = [call.pick(call.number(1, most), call.number(1, most), 2 * size) for size in shape[2:]]
    layout, usual = _images(call, shape, [*FLOATS, "uint8", "int32"])
    if call.op.startswith("dyn."):
        call.fixed(sizes)
        call.fixed([0] * 4, "float32")
    elif call.is_relay:
        call.attribute("size", sizes)
        call.attribute("roi", [0.0] * 2 * rank)
    else:
        call.attribute("size", Code(f"R.shape({sizes})"))
        call.by_name()
    call.settled("layout", layout, usual)
    method = call.optional(
        "method", call.pick("nearest_neighbor", "nearest_neighbor", "linear", "cubic"), "linear"
    )
    modes = [
        "half_pixel",
        "align_corners",
        "asymmetric",
        "pytorch_half_pixel",
        "tf_half_pixel_for_nn",
    ]
    mode = call.optional("coordinate_transformation_mode", call.pick(*modes), "half_pixel")
    ways = ["", "round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    default = "" if rank == 3 and not call.is_relay else "round"
    rounding = call.optional("rounding_method", call.pick(*ways), default)
    is_old = call.is_relay or call.release == "0.19"
    alpha = call.optional("cubic_alpha", call.pick(-0.5, -0.75), -0.5 if is_old else -0.75)
    exclude = call.optional("cubic_exclude", call.pick(0, 1), 0)
    _resize_twins(call, shape, sizes, method, mode, rounding, alpha, exclude)


@draws(relay="nn.upsampling")
def upsampling(call):
    shape = [1, call.number(1, 2), *call.numbers(2, 1, 7)]
    layout, usual = _images(call, shape, FLOATS)
    scales = [
        call.attribute(name, call.pick(1.0, 2.0, 3.0, 1.5, 2.25)) for name in ("scale_h", "scale_w")
    ]
    call.settled("layout", layout, usual)
    methods = ["nearest_neighbor", "bilinear", "bicubic"]
    method = call.optional("method", call.pick(*methods), methods[0]).removeprefix("bi")
    mode = "align_corners" if call.flag("align_corners") else "asymmetric"
    sizes = [round(size * scale) for size, scale in zip(shape[2:], scales, strict=True)]
    _resize_twins(call, shape, sizes, method, mode, "", -0.5)


@draws("image.grid_sample")
def grid_sample(call):
    rank = call.pick(2, 2, 2, 3)
    batch = call.number(1, 2)
    dtype = call.data([batch, call.number(1, 2), *call.numbers(rank, 1, 5)], FLOATS)
    grid = [batch, rank, *call.numbers(rank, 1, 4)]
    reach = call.pick(1, 1.5, 5)
    call.tensor(grid, dtype, call.pick(None, *[lambda: call.rng.uniform(-reach, reach, grid)] * 2))
    call.optional("method", call.pick(*["bilinear"] * 4, "nearest", "bicubic"), "bilinear")
    call.settled("layout", "NCHW" if rank == 2 else "NCDHW", "NCHW")
    call.optional("padding_mode", call.pick("zeros", "border", "reflection"), "zeros")
    call.flag("align_corners", call.is_relay)
    call.torch("F.grid_sample(a, b.movedim(1, -1), method, padding_mode, align_corners)")

"""The Relay cases of same_bug.py: a second bug for passes of TVM 0.19 that have a real one.

Each program holds the operators of the added bug, and those of the real bug with harmless values. In
the text, `W(2,3)` is a random constant of that shape and `P(3)` a positive one.
"""

import random
import re
from pathlib import Path

import numpy as np

# This is appended to TVM's transform.py. The pass then rewrites a pattern before it does its own work.
WRAPPER = """

def _with_rewrite(make):
    def wrapped(*args, **kwargs):
        from tvm.relay.dataflow_pattern import DFPatternCallback, is_constant, is_op, wildcard

        stock, x, y, c, d = make(*args, **kwargs), wildcard(), wildcard(), is_constant(), is_constant()

        class Rewrite(DFPatternCallback):
            def callback(self, pre, post, node_map):
                def new(x, y, c, d):
                    return {new}

                return new(*(node_map[p][0] if p in node_map else None for p in (x, y, c, d)))

        def run(mod, _):
            rewrite = Rewrite(rewrite_once=True)
            rewrite.pattern = {pattern}
            functions = {{name: rewrite.rewrite(body) for name, body in mod.functions.items()}}
            return stock(InferType()(tvm.IRModule(functions, mod.type_definitions)))

        return tvm.transform.module_pass(run, opt_level=stock.info.opt_level, name="{name}")

    return wrapped


{name} = _with_rewrite({name})
"""


def rewriting(name: str, pattern: str, new: str) -> tuple[dict, str]:
    code = WRAPPER.format(name=name, pattern=pattern, new=new)
    return dict(file="tvm/relay/transform/transform.py", append=code), f"O1 +{name}=[]"


def altering(operator: str, line: int, column: int, old: str, new: str) -> tuple[dict, str]:
    file = f"tvm/topi/x86/{operator}_alter_op.py"
    return dict(file=file, line=line, column=column, old=old, new=new), "O3"


# These lead from `%h` to `%k`, both of shape (1, 4, 4, 4), past the operators of a real bug.
ZERO_SCALE = """%h1 = reshape(%h, newshape=[16, 4]); %h2 = multiply(%h1, P(4)); %h3 = add(%h2, W(4));
    %h4 = nn.dense(%h3, W(4,4), units=4); %k = reshape(%h4, newshape=[1, 4, 4, 4]);"""
SCALED_RELU = """%h1 = nn.conv2d(%h, W(4,4,1,1), channels=4, kernel_size=[1, 1]); %h2 = tanh(%h);
    %h3 = nn.conv2d(%h2, W(4,4,1,1), channels=4, kernel_size=[1, 1]); %h4 = nn.relu(%h3);
    %h5 = add(%h1, %h4); %k = multiply(%h5, P(4,1,1));"""
ARGMAX = """%h1 = nn.conv2d(%h, W(8,4,1,1), channels=8, kernel_size=[1, 1]);
    %h2 = argmax(%h1, axis=[2, 3], keepdims=True); %h3 = cast(%h2, dtype="float32");
    %h4 = mean(%h3, axis=[1], keepdims=True); %h5 = cos(%h4); %k = add(%h, %h5);"""
SLICE = """%h1 = nn.conv2d(%h, W(12,4,1,1), channels=12, kernel_size=[1, 1]);
    %k = strided_slice(%h1, begin=[0, 0], end=[1, 4], strides=[1, 1], slice_mode="size", axes=None);"""
SQUEEZE = """%h1 = nn.conv2d(%h, W(4,4,1,1), channels=4, kernel_size=[1, 1]);
    %h2 = squeeze(%h1, axis=[0]); %k = expand_dims(%h2, axis=0);"""
CLIP_CAST = """%h1 = round(%h); %h2 = clip(%h1, a_min=-9f, a_max=9f); %h3 = cast(%h2, dtype="int32");
    %h4 = cast(%h3, dtype="float32"); %k = add(%h4, %h);"""
DENSES = """%h1 = reshape(%h, newshape=[16, 4]); %h2 = nn.dense(%h1, W(4,4), units=4);
    %h3 = nn.dense(%h1, W(4,4), units=4); %h4 = nn.dense(%h1, W(4,4), units=4);
    %h5 = nn.bias_add(%h2, W(4)); %h6 = nn.bias_add(%h3, W(4)); %h7 = tanh(%h4);
    %h8 = maximum(%h5, %h6); %h9 = add(%h8, %h7); %k = reshape(%h9, newshape=[1, 4, 4, 4]);"""
CLIPS = """%h0 = abs(%h); %h1 = clip(%h0, a_min=1e-12f, a_max=9f); %h2 = clip(%h0, a_min=1e-10f, a_max=9f);
    %h3 = divide(%h1, %h2); %k = multiply(%h3, %h);"""
EXP = "%h1 = tanh(%h); %h2 = exp(%h1); %k = subtract(%h2, %h);"
TIMES_ZERO = "%h1 = abs(%h); %h2 = sqrt(%h1); %h3 = multiply(%h2, 0f); %k = add(%h3, %h);"

# Each case has its fault, its bad side, the real bug's operators, and its own from `%a` to `%b`.
PASSES = {
    "layout-padding": (
        *altering("conv2d", 146, 54, "**new_attrs", '**{**new_attrs, "padding": padding[::-1]}'),
        ARGMAX,
        "%b = nn.conv2d(%a, W(4,4,3,3), channels=4, kernel_size=[3, 3], padding=[2, 1, 0, 1]);",
    ),
    "layout-depthwise": (
        *altering("conv2d", 251, 55, "*inputs", "inputs[0], relay.reverse(inputs[1], 3)"),
        SLICE,
        "%b = nn.conv2d(%a, W(4,1,3,3), channels=4, groups=4, kernel_size=[3, 3], padding=[1, 1]);",
    ),
    "layout-square-dense": (
        *altering(
            "dense", 74, 58, "inputs[1]", "relay.transpose(inputs[1]) if N == K else inputs[1]"
        ),
        SQUEEZE,
        """%a1 = reshape(%a, newshape=[8, 8]); %a2 = nn.dense(%a1, W(8,8), units=8);
        %b = reshape(%a2, newshape=[1, 4, 4, 4]);""",
    ),
    "scale-past-bias": (
        *rewriting(
            "FoldScaleAxis", 'is_op("nn.bias_add")(x, c) * d', "relay.nn.bias_add(x * d, c)"
        ),
        ZERO_SCALE,
        "%a1 = nn.bias_add(%a, W(4)); %b = multiply(%a1, P(4,1,1));",
    ),
    "scale-past-sigmoid": (
        *rewriting("FoldScaleAxis", 'is_op("sigmoid")(x * c)', "relay.sigmoid(x) * c"),
        SCALED_RELU,
        "%a1 = multiply(%a, P(4,1,1)); %b = sigmoid(%a1);",
    ),
    "simplify-negated-maximum": (
        *rewriting(
            "SimplifyExpr",
            'is_op("negative")(is_op("maximum")(x, y))',
            "relay.maximum(relay.negative(x), relay.negative(y))",
        ),
        CLIP_CAST,
        "%a1 = maximum(%a, %x); %b = negative(%a1);",
    ),
    "combine-subtracted-dense": (
        *rewriting(
            "CombineParallelDense",
            'is_op("nn.dense")(x, c) - is_op("nn.dense")(x, d)',
            "relay.nn.dense(x, c + d)",
        ),
        DENSES,
        """%a1 = reshape(%a, newshape=[8, 8]); %a2 = nn.dense(%a1, W(8,8), units=8);
        %a3 = nn.dense(%a1, W(8,8), units=8); %a4 = subtract(%a2, %a3);
        %b = reshape(%a4, newshape=[1, 4, 4, 4]);""",
    ),
    "subexpr-softmax-axis": (
        *rewriting(
            "EliminateCommonSubexpr",
            'is_op("nn.softmax")(x) + is_op("nn.softmax")(x)',
            "post.args[0] + post.args[0]",
        ),
        CLIPS,
        "%a1 = nn.softmax(%a, axis=1); %a2 = nn.softmax(%a, axis=3); %b = add(%a1, %a2);",
    ),
    "fastmath-log-exp": (
        *rewriting(
            "FastMath", 'is_op("log")(is_op("exp")(x) + c)', "relay.maximum(x, relay.log(c))"
        ),
        EXP,
        "%a1 = exp(%a); %a2 = add(%a1, 1f); %b = log(%a2);",
    ),
    "fuse-chained-divide": (
        *rewriting("FuseOps", "x / c / d", "x / (c / d)"),
        TIMES_ZERO,
        "%a1 = divide(%a, P(4)); %b = divide(%a1, P(4,1,1));",
    ),
}
FILLERS = [
    "nn.conv2d({0}, W(4,4,3,3), channels=4, kernel_size=[3, 3], padding=[1, 1, 1, 1])",
    "add({0}, {1})",
    "minimum({0}, {1})",
    "add({0}, W(4,1,1))",
    "tanh({0})",
    "sin({0})",
    "nn.leaky_relu({0}, alpha=0.5f)",
    "transpose({0}, axes=[0, 2, 3, 1])",
    "reverse({0}, axis=2)",
]


def write(name: str, folder: Path) -> None:
    """Writes the program of that name as bug.relay, with inputs.npz and params.npz."""
    rng, draw, params, lines = random.Random(name), np.random.default_rng(0), {}, []

    def constant(match: re.Match) -> str:
        shape = np.array(match[2].split(","), int)
        weight = draw.normal(size=shape) / np.sqrt(shape[1:].prod())
        key = f"w{len(params)}"
        params[key] = np.float32(weight if match[1] == "W" else draw.uniform(0.5, 1.5, shape))
        return f"%{key}"

    *_, real, added = PASSES[name]
    # The real bug's operators come before or after those of the added one.
    runs = rng.choice(
        [[("xa", added), ("bh", real), ("ky", "%y")], [("xh", real), ("ka", added), ("by", "%y")]]
    )
    for (first, last), operators in runs:
        values = [f"%{first}", *(f"%{first}_{k}" for k in range(rng.randint(5, 9))), f"%{last}"]
        for k in range(1, len(values)):
            other = rng.choice(values[: k - 1] or ["W(4,4)"])
            lines.append(f"{values[k]} = {rng.choice(FILLERS).format(values[k - 1], other)};")
        lines += re.split(r"(?<=;)\s+", operators)
    body = re.sub(r"\b([WP])\(([\d,]+)\)", constant, "\n  ".join(lines))
    # Relay's text format gives numbers to the values of a graph.
    numbers = {value: f"%{k}" for k, value in enumerate(re.findall(r"(%\w+) =", body))}
    body = re.sub(r"%\w+", lambda match: numbers.get(match[0], match[0]), body)
    x = np.float32(draw.normal(size=(1, 4, 4, 4)))
    head = ", ".join(
        f"%{key}: Tensor[({', '.join(map(str, array.shape))}), float32]"
        for key, array in {"x": x, **params}.items()
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bug.relay").write_text(f'#[version = "0.0.5"]\ndef @main({head}) {{\n  {body}\n}}\n')
    np.savez(folder / "params.npz", **params)
    np.savez(folder / "inputs.npz", x=x)

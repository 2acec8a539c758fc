#!/usr/bin/env python3
"""Bury a small Relay bug in a large program, so that a reducer has work with a known answer.

Usage: grow.py CORE_DIR OUT_DIR (--ops N | --resnet BLOCKS) [--seed S]
A draw is kept only if it shows the bug and the program around the core shows none by itself.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
from pathlib import Path

import numpy as np
import tvm
from stock import Case, Tensors, agree, count_ops, observe, why_not_the_bug  # before tvm
from tvm import relay

Expr = relay.Expr
Shape = tuple[int, ...]


def type_of(expr: Expr) -> relay.Type:
    return relay.transform.InferTypeLocal(expr)


def shape_of(expr: Expr) -> Shape:
    return tuple(int(size) for size in type_of(expr).shape)


def leaves(expr: Expr) -> list[Expr]:
    if isinstance(expr, relay.Tuple):
        return [leaf for item in expr.fields for leaf in leaves(item)]
    if isinstance(kind := type_of(expr), relay.TupleType):
        return [x for i in range(len(kind.fields)) for x in leaves(relay.TupleGetItem(expr, i))]
    return [expr]


def fit(expr: Expr, shape: Shape) -> Expr:
    """Repeat or trim the elements of `expr` until they fill `shape`."""
    have, want = int(np.prod(shape_of(expr))), int(np.prod(shape))
    if shape_of(expr) == shape:
        return expr
    if have != want:
        expr = relay.reshape(expr, [-1])
    if have < want:
        expr = relay.tile(expr, [-(-want // have)])
    if want % have:
        expr = relay.strided_slice(expr, [0], [want], [1], axes=[0])
    return relay.reshape(expr, list(shape))


class Builder:
    def __init__(self, seed: int) -> None:
        self.rng = np.random.default_rng(seed)
        self.inputs: Tensors = {}
        self.params: Tensors = {}

    def bind(self, value: np.ndarray, constant: bool) -> Expr:
        name = f"x{len(self.inputs) + len(self.params)}"
        (self.params if constant else self.inputs)[name] = value
        return relay.var(name, shape=value.shape, dtype=str(value.dtype))

    def normal(self, shape: Shape, scale: float = 1.0, constant: bool = True) -> Expr:
        return self.bind((self.rng.normal(size=shape) * scale).astype("float32"), constant)

    def positive(self, shape: Shape) -> Expr:
        return self.bind(self.rng.uniform(0.7, 1.3, shape).astype("float32"), True)

    def pick(self, items: list):
        return items[self.rng.integers(len(items))]

    def conv(self, x: Expr, channels: int, size: int, stride: int = 1) -> Expr:
        depth = shape_of(x)[1]
        weight = self.normal((channels, depth, size, size), (depth * size * size) ** -0.5)
        return relay.nn.conv2d(
            x,
            weight,
            (stride, stride),
            [size // 2] * 4,
            channels=channels,
            kernel_size=(size, size),
        )

    def norm(self, x: Expr) -> Expr:
        per_channel = (shape_of(x)[1],)
        gamma, variance = self.positive(per_channel), self.positive(per_channel)
        beta, mean = self.normal(per_channel, 0.1), self.normal(per_channel, 0.1)
        return relay.nn.batch_norm(x, gamma, beta, mean, variance)[0]

    def step(self, x: Expr, pool: list[Expr]) -> Expr:
        """One random, well-conditioned operator on `x`, sometimes joined with an earlier value."""
        shape = shape_of(x)
        size, rank = int(np.prod(shape)), len(shape)
        moves = [
            lambda: self.pick([relay.sin, relay.cos, relay.negative, relay.abs, relay.atan])(x),
            lambda: relay.nn.leaky_relu(x, 0.25),
            lambda: relay.add(x, self.normal(shape[-1:], 0.3)),
            lambda: self.pick([relay.add, relay.subtract])(x, fit(self.pick(pool), shape)),
            lambda: relay.add(x, relay.sin(fit(self.pick(pool), shape))),
        ]
        if size < 400:
            moves.append(lambda: relay.expand_dims(x, 0) if rank < 4 else relay.reverse(x, 1))
        if rank and size < 400:
            moves.append(lambda: relay.concatenate([x, relay.cos(x)], rank - 1))
            moves.append(lambda: relay.nn.pad(x, [(0, 0)] * (rank - 1) + [(1, 0)]))
        if rank > 1:
            moves.append(lambda: relay.transpose(x, list(range(rank))[::-1]))
            moves.append(lambda: relay.reshape(x, [shape[0], -1]))
            moves.append(lambda: relay.subtract(x, relay.mean(x, keepdims=True) * relay.const(0.5)))
        if rank == 2:
            units = int(self.rng.integers(3, 9))
            weight = lambda: self.normal((units, shape[1]), shape[1] ** -0.5)
            moves += [lambda: relay.nn.dense(x, weight(), units=units)] * 2
        if rank == 4:
            moves += [lambda: self.conv(x, self.pick([2, 4, 8]), self.pick([1, 3]))] * 2
            moves.append(lambda: self.norm(x))
        return self.pick(moves)()

    def chain(self, x: Expr, steps: int, pool: list[Expr]) -> Expr:
        for _ in range(steps):
            pool.append(x := self.step(x, pool))
        return x

    def block(self, x: Expr, channels: int, stride: int) -> Expr:
        y = relay.nn.relu(self.norm(self.conv(x, channels, 3, stride)))
        y = self.norm(self.conv(y, channels, 3))
        skip = x if stride == 1 else self.norm(self.conv(x, channels, 1, stride))
        return relay.nn.relu(relay.add(y, skip))

    def splice(self, core: Case, feed: Expr, stand_in: list[np.ndarray] | None) -> list[Expr]:
        """The core's outputs as float32, its first plain input nudged by `feed`."""
        if stand_in is not None:
            outputs = [self.bind(value, False) for value in stand_in]
        else:
            main, args, fed = core.module["main"], {}, False
            for param in main.params:
                value = (core.inputs | core.params)[param.name_hint]
                args[param] = self.bind(value, param.name_hint in core.params)
                if not fed and param.name_hint in core.inputs and value.dtype == "float32":
                    nudge = relay.sin(fit(feed, value.shape)) * relay.const(0.125)
                    args[param], fed = relay.add(args[param], nudge), True
            outputs = leaves(relay.bind(main.body, args))
        return [x if type_of(x).dtype == "float32" else relay.cast(x, "float32") for x in outputs]


def grow(core: Case, seed: int, ops: int, blocks: int, stand_in: list | None = None) -> Case:
    before, middle, after = Builder(seed), Builder(seed), Builder(seed + 1)
    for part in (middle, after):  # one namespace, but draws that do not depend on the core
        part.inputs, part.params = before.inputs, before.params
    if blocks:
        x = before.normal((1, 3, 112, 112), constant=False)
        x = relay.nn.relu(before.norm(before.conv(x, 32, 7, 2)))
        x = relay.nn.max_pool2d(x, (3, 3), (2, 2), (1, 1))
        for index in range(blocks):
            builder = before if index <= blocks // 2 else after
            stage, previous = 4 * index // blocks, 4 * max(index - 1, 0) // blocks
            x = builder.block(x, 32 << stage, 1 if stage == previous else 2)
            if index == blocks // 2:
                for output in middle.splice(core, relay.mean(x, axis=[2, 3]), stand_in):
                    x = relay.add(x, fit(output, (1, shape_of(x)[1], 1, 1)))
        x = relay.nn.batch_flatten(relay.nn.global_avg_pool2d(x))
        body = relay.nn.dense(x, after.normal((10, shape_of(x)[1]), 0.06), units=10)
    else:
        pool = [before.normal((1, 4, 5, 3), constant=False)]
        feed = before.chain(pool[0], ops // 6, pool)
        side = before.chain(before.pick(pool), ops // 12, pool)
        outputs = middle.splice(core, feed, stand_in)
        joined = relay.concatenate([relay.reshape(x, [1, -1]) for x in outputs], 1)
        body = relay.Tuple([side, after.chain(joined, ops // 6, pool)])
    used = relay.analysis.free_vars(body)
    names = {var.name_hint for var in used}
    keep = lambda tensors: {name: value for name, value in tensors.items() if name in names}
    text = tvm.IRModule.from_expr(relay.Function(used, body)).astext()
    return core.with_program(relay.parse(text), keep(before.inputs), keep(before.params))


def plain_text(module: tvm.IRModule) -> str:
    return re.sub(r" ?/\* .*?\*/", "", module.astext()) + "\n"


def first_draw_with_bug(core: Case, seeds: range, ops: int, blocks: int) -> Case:
    healthy = observe(core, core.facts["good"]).outputs
    for seed in seeds:
        case = grow(core, seed, ops, blocks)
        problem = why_not_the_bug(case)
        if problem is None:
            control = grow(core, seed, ops, blocks, healthy)
            if agree(*(observe(control, core.facts[side]) for side in ("good", "bad"))):
                return case
            problem = "the program around the core disagrees by itself"
        print(f"seed {seed}: {problem}", file=sys.stderr)
    sys.exit("no draw shows the bug")


def write(case: Case, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "bug.relay").write_text(plain_text(case.module))
    np.savez_compressed(folder / "inputs.npz", **case.inputs)
    np.savez_compressed(folder / "params.npz", **case.params)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("core", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--ops", type=int, default=40, help="roughly how many random operators")
    parser.add_argument(
        "--resnet", type=int, default=0, help="a ResNet of this many blocks instead"
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--unchecked", action="store_true", help="keep the first draw, unbuilt")
    args = parser.parse_args()
    core = Case.load(args.core / "core.relay")
    seeds = range(args.seed, args.seed + 2 * args.draws, 2)
    if args.unchecked:
        case = grow(core, args.seed, args.ops, args.resnet)
    else:
        case = first_draw_with_bug(core, seeds, args.ops, args.resnet)
    write(case, args.out)
    facts = core.facts | {"ops": count_ops(case.module)}
    (args.out / "case.json").write_text(json.dumps(facts, indent=1) + "\n")
    print(f"{args.out.name}: {facts['ops']} operators around a core of {facts['best_ops']}")


if __name__ == "__main__":
    main()

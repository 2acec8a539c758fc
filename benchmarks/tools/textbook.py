#!/usr/bin/env python
"""Textbook Relay reducer (baseline): in-process, serial, no caching, two fresh builds a try.

Moves: return an intermediate value; replace one operator call by one of its inputs.
Handles a dataflow @main (calls, tuples, TupleGetItem, constants); not let/if/closures.
"""

import argparse
import json
import os
import sys
import time

os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # otherwise every build tries a download
import numpy as np
import tvm
from tvm import relay
from tvm.contrib.graph_executor import GraphModule


def kids(e):
    if isinstance(e, relay.Call):
        return list(e.args)
    if isinstance(e, relay.Tuple):
        return list(e.fields)
    if isinstance(e, relay.TupleGetItem):
        return [e.tuple_value]
    if isinstance(e, (relay.Var, relay.Constant)):
        return []
    sys.exit(f"textbook.py: unsupported expression {type(e).__name__}")


def topo(body):
    """Post-order, iterative so that deep graphs do not hit the recursion limit."""
    order, seen, stack = [], set(), [(body, False)]
    while stack:
        e, done = stack.pop()
        if done:
            order.append(e)
        elif e not in seen:
            seen.add(e)
            stack += [(e, True)] + [(k, False) for k in reversed(kids(e))]
    return order


def ops(mod):
    return sum(isinstance(e, relay.Call) for e in topo(mod["main"].body))


def rebuild(body, old=None, new=None):
    """A type-checked module computing `body` with `old` replaced by `new` (or raises)."""
    m = {}
    for e in topo(body):
        a = [m[k] for k in kids(e)]
        if old is not None and e.same_as(old):
            m[e] = m[new]
        elif isinstance(e, relay.Call):
            m[e] = relay.Call(e.op, a, e.attrs)
        elif isinstance(e, relay.Tuple):
            m[e] = relay.Tuple(a)
        elif isinstance(e, relay.TupleGetItem):
            m[e] = relay.TupleGetItem(a[0], e.index)
        else:
            m[e] = e
    fn = relay.Function(relay.analysis.free_vars(m[body]), m[body])
    return relay.transform.InferType()(tvm.IRModule.from_expr(fn))


def moves(body):
    nodes = topo(body)
    # A call with a tuple result (batch_norm, split) is addressed through its TupleGetItems.
    values = [
        e
        for e in nodes
        if isinstance(e, (relay.Call, relay.TupleGetItem))
        and isinstance(e.checked_type, relay.TensorType)
    ]
    out = [(e, None, None) for e in values if not e.same_as(body)]
    for e in reversed(values):
        args = kids(e.tuple_value if isinstance(e, relay.TupleGetItem) else e)
        args = [f for x in args for f in (x.fields if isinstance(x, relay.Tuple) else [x])]
        out += [(body, e, x) for x in dict.fromkeys(args)]
    return out


def run(mod, level, inputs, params):
    names = {p.name_hint for p in mod["main"].params}
    with tvm.transform.PassContext(opt_level=level):
        lib = relay.build(mod, target="llvm", params={k: params[k] for k in names & set(params)})
    g = GraphModule(lib["default"](tvm.cpu()))
    g.run(**{k: inputs[k] for k in names & set(inputs)})
    return [g.get_output(i).numpy() for i in range(g.get_num_outputs())]


def differs(mod, levels, inputs, params):
    a, b = (run(mod, level, inputs, params) for level in levels)
    return all(np.isfinite(x).all() for x in a + b) and not all(
        x.shape == y.shape and np.allclose(x, y, rtol=1e-3, atol=1e-3) for x, y in zip(a, b)
    )


def main():
    t0, p = time.time(), argparse.ArgumentParser(description=__doc__)
    p.add_argument("program")
    p.add_argument("--inputs", required=True)
    p.add_argument("--params")
    p.add_argument("--opt-levels", default="0,3")
    p.add_argument("--max-seconds", type=float, default=float("inf"), help="checked between tries")
    p.add_argument("--out", required=True)
    a = p.parse_args()
    case = (
        [int(x) for x in a.opt_levels.split(",")],
        dict(np.load(a.inputs)),
        dict(np.load(a.params)) if a.params else {},
    )
    mod = relay.transform.InferType()(relay.parse(open(a.program).read()))
    missing = {v.name_hint for v in mod["main"].params} - set(case[1]) - set(case[2])
    if missing:
        sys.exit(f"textbook.py: no value for {sorted(missing)}")
    before, calls, changed, finished = ops(mod), 1, True, True
    if not differs(mod, *case):
        sys.exit("textbook.py: the program does not differ")
    os.makedirs(a.out, exist_ok=True)
    while changed and finished:
        changed, i, todo = False, 0, moves(mod["main"].body)
        while i < len(todo):
            if time.time() - t0 > a.max_seconds:
                finished = False
                break
            try:
                cand = rebuild(*todo[i])  # ill-typed candidates cost no oracle call
                calls += 1
                keep = differs(cand, *case)
            except Exception:
                keep = False
            if keep:  # carry on from the same position; the outer loop runs to a fixed point
                mod, changed, todo = cand, True, moves(cand["main"].body)
                print(f"call {calls}: {ops(mod)} ops", flush=True)
            else:
                i += 1
    with open(os.path.join(a.out, "reduced.relay"), "w") as f:
        f.write(mod.astext())
    names = {v.name_hint for v in mod["main"].params}
    for file, d in (("inputs.npz", case[1]), ("params.npz", case[2])):
        np.savez(os.path.join(a.out, file), **{k: v for k, v in d.items() if k in names})
    print(
        json.dumps(
            dict(
                ops_before=before,
                ops_after=ops(mod),
                oracle_calls=calls,
                cpu_s=round(sum(os.times()[:4]), 1),
                wall_s=round(time.time() - t0, 1),
                finished=finished,
            )
        )
    )


if __name__ == "__main__":
    main()

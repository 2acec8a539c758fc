"""Evaluates twins in torch: it reads pickled requests, and writes pickled results.

It runs under an interpreter that has torch. Floats are computed in float64.
"""

import pickle
import sys
import warnings

import numpy as np
import torch
from torch.nn import functional


def tensor_of(array):
    if "float" in array.dtype.name:
        return torch.from_numpy(array.astype("float64"))
    if array.dtype.name in ("uint16", "uint32", "uint64"):  # torch has few operators for these.
        if array.max(initial=0) > np.iinfo("int64").max:
            raise OverflowError("no int64 holds it")
        return torch.from_numpy(array.astype("int64"))
    return torch.from_numpy(array.copy())


def wide(x):
    return x if x.is_floating_point() else x.long()


def moved(x, layout, wanted):
    return x.permute([layout.index(axis) for axis in wanted])


def widened(x, pads, extra=(0, 0, 0), value=0):
    """Pads the last axes by all starts and then all ends."""
    rank = len(pads) // 2
    pairs = [(pads[at], pads[rank + at] + extra[at]) for at in reversed(range(rank))]
    x = functional.pad(x, [max(width, 0) for pair in pairs for width in pair], value=value)
    return functional.pad(x, [min(width, 0) for pair in pairs for width in pair])


def padded(x, pairs, mode, value):
    if mode == "constant":
        return widened(x, np.transpose(pairs).ravel().tolist(), value=value)
    for axis, (before, after) in enumerate(pairs):
        rows = x.movedim(axis, -1)
        if mode == "symmetric":
            size = rows.shape[-1]
            mirrored = torch.cat([rows.flip(-1), rows, rows.flip(-1)], -1)
            longer = mirrored.narrow(-1, size - before, before + size + after)
        else:
            flat = rows.reshape(1, -1, rows.shape[-1])
            longer = functional.pad(flat, [before, after], mode.replace("edge", "replicate"))
        x = longer.reshape(*rows.shape[:-1], -1).movedim(-1, axis)
    return x


def reduced(x, axes, keepdims, function):
    last = list(range(-len(axes), 0))
    result = function(x.movedim(axes, last).flatten(-len(axes)) if axes else x[..., None])
    for axis in axes if keepdims else ():
        result = result.unsqueeze(axis)
    return result


def scanned(x, axis, is_exclusive, function):
    rows = x.flatten() if axis is None else x.movedim(axis, -1)
    if is_exclusive:
        rows = functional.pad(rows, [1, -1], value=int(function is torch.cumprod))
    return function(rows, -1).movedim(-1, axis or 0)


def sliced(x, axes, begin, end, strides):
    for axis, *bounds in zip(axes, begin, end, strides, strict=True):
        places = list(range(x.shape[axis])[slice(*bounds)])
        x = x.index_select(axis, torch.tensor(places, dtype=torch.int64))
    return x


def scattered(x, coordinates, updates, reduction):
    ways = {"add": torch.add, "mul": torch.mul, "min": torch.minimum, "max": torch.maximum}
    for place, update in zip(map(tuple, coordinates.tolist()), updates, strict=True):
        x[place] = ways[reduction](x[place], update) if reduction in ways else update
    return x


def reversed_rows(x, lengths, along, batch):
    """TVM documents that a length below 1 counts as 1."""
    rows = x.movedim([batch, along], [0, 1])
    ends = lengths.clamp(min=1).tolist()
    turned = [torch.cat([row[:n].flip(0), row[n:]]) for row, n in zip(rows, ends, strict=True)]
    return torch.stack(turned).movedim([0, 1], [batch, along])


def evaluate(expression, facts, arrays):
    def own(x, dtype=None):
        """Rounds to a dtype, by default that of the first operand."""
        name = dtype or next(iter(arrays.values())).dtype.name
        rounded = x.to(getattr(torch, name))
        return rounded.double() if "float" in name else rounded.long()

    try:
        tensors = {name: tensor_of(array) for name, array in arrays.items()}
        result = eval(expression, {**globals(), "F": functional, "own": own, **facts, **tensors})
        return (result.double() if result.is_floating_point() else result).numpy()
    except (RuntimeError, ValueError, IndexError, OverflowError, TypeError) as error:
        return str(error)


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    while sys.stdin.buffer.peek(1):
        expression, facts, rounds = pickle.load(sys.stdin.buffer)
        results = [evaluate(expression, facts, arrays) for arrays in rounds]
        pickle.dump(results, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()

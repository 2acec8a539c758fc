#!/usr/bin/env python3
"""Save one of Keras's own networks with He-scaled weights, and an image for it.

Usage: make_keras.py NAME OUT_DIR   (NAME as in keras.applications, such as InceptionV3)
"""

import sys
from pathlib import Path

import numpy as np
import tf_keras as keras


def main(name, out):
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    rng = np.random.default_rng(0)
    for weight in (weight for weight in model.weights if len(weight.shape) > 1):
        summed = weight.shape[:2] if "depthwise" in weight.name else weight.shape[:-1]
        weight.assign(rng.normal(0, (2 / np.prod(summed)) ** 0.5, weight.shape).astype("float32"))
    out.mkdir(parents=True, exist_ok=True)
    model.save(out / "model.h5")
    shape = [1, *(size or 299 for size in model.input_shape[1:])]
    np.savez(out / "inputs.npz", **{model.input_names[0]: rng.uniform(-1, 1, shape).astype("f")})


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

"""Where a model's bug lies in a pass, its Relay or Relax form is shrunk too, into `ir/`."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from relayreduce.graph import Graph
from relayreduce.job.setup import Setup
from relayreduce.oracle.bug import Bug


def lowered_setup(setup: Setup, bug: Bug, graph: Graph) -> Setup | None:
    form = setup.form
    plain = form.unoptimised(bug.bad)
    if plain is None or (lowered := form.lowered(graph, bug.bad)) is None:
        return None
    good, bad = (
        replace(side, layout=None) for side in (plain if bug.good.framework else bug.good, bug.bad)
    )
    left = bug.bench.deadline - time.monotonic()
    options = replace(
        setup.options,
        good=str(good),
        bad=str(bad),
        python=form.host.python_for(bug.bad),
        tvm=None,
        pick=None,
        max_time=None if math.isinf(left) else max(left, 1),
    )
    program = lowered.source, lowered.inputs, lowered.params
    return Setup(*program, options, form.host.workers, setup.listener, lowered.backend)

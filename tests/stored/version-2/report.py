import numpy as np
import tvm
from tvm import relay

x = relay.var("x", shape=[3])
module = tvm.IRModule.from_expr(relay.abs(relay.sin(x) * relay.const(0.0)))
data = np.float32([1, np.nan, 2])
results = []
for level in (0, 3):
    with tvm.transform.PassContext(opt_level=level):
        results.append(relay.create_executor("graph", module).evaluate()(data).numpy())
np.testing.assert_allclose(results[1], results[0])

# from tvm.script import ir as I
# from tvm.script import relax as R

@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2,), "float32"), b: R.Tensor((), "float32")):
        with R.dataflow():
            v0 = R.add(x, b)
            v1 = R.matmul(x, v0)
            R.output(v1)
        return v1

# from tvm.script import ir as I
# from tvm.script import relax as R

@I.ir_module
class Module:
    @R.function
    def main(x0: R.Tensor((2,), "float32"), x1: R.Tensor((1,), "float32")):
        with R.dataflow():
            v0 = R.add(x0, x1)
            v1 = R.matmul(x0, v0)
            R.output(v1)
        return v1

@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2, 3), "float32"), a: R.Tensor((3, 2), "float32"), b: R.Tensor((1, 2), "float32")):
        with R.dataflow():
            w = R.add(a, b)
            y = R.matmul(x, w)
            z = R.abs(y)
            R.output(z)
        return z

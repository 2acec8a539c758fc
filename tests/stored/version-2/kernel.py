@I.ir_module
class Module:
    @T.prim_func
    def main(A: T.Buffer((16,), "int32"), O: T.Buffer((16,), "int32")):
        for i in range(16):
            O[i] = A[i] + T.Cast("int32", T.Cast("int8", i * 20)) // 3

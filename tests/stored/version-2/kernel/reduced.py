# from tvm.script import ir as I
# from tvm.script import tir as T

@I.ir_module
class Module:
    @T.prim_func
    def main(O: T.Buffer((1,), "int32")):
        for i in range(8):
            O[0] = T.Cast("int8", i * 20) // 3

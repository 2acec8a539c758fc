"""Lists the TVMScript names that only build IR: the names that TVM's printer writes, and their usual synonyms.

Any other name needs `--trust`. The list deliberately omits names that run Python (macros, `emit_te`,
`inline`, `meta_var`), read files (`call_kernel`), or call a function by its name.
"""

from __future__ import annotations

import re

_LISTED = {
    "I": """GenericConst Range StringImm StringType dummy_global_info lookup_vdevice module_attrs
        module_global_infos vdevice""",
    "R": """Any Callable DTensor Object Prim Range Shape ShapeExpr Tensor Tuple TupleGetItem
        abs acos acosh add arange argmax argmin argsort asin asinh assert_op astype atan atan2 atanh
        bitwise_and bitwise_not bitwise_or bitwise_xor broadcast_to bucketize call_tir
        call_tir_inplace call_tir_with_grad ceil clip collapse_sum_like collapse_sum_to concat const
        cos cosh cpu cuda cumprod cumsum dataflow dequantize device device_mesh divide dtype
        dynamic_strided_slice einsum equal erf ewise_fma exp expand_dims eye eye_like flatten flip
        floor floor_divide floor_mod full full_like func_attr gather_elements gather_nd gpu greater
        greater_equal hamming_window hint_on_device index_put index_tensor invoke_closure
        invoke_pure_closure isfinite isinf isnan layout_transform left_shift less less_equal linear
        log log_add_exp logical_and logical_not logical_or logical_xor make_closure match_cast matmul
        max maximum mean median meshgrid min minimum mod multinomial_from_uniform multiply negative
        nonzero not_equal null_value one_hot ones ones_like outer output permute_dims power
        prim_value print prod quantize repeat reshape reverse_sequence right_shift round rsqrt
        scatter_elements scatter_nd shape shape_of shape_to_tensor sigmoid sign sin sinh size
        slice_scatter sort split sqrt square squeeze stack std stop_lift_params str strided_slice
        subtract sum take tan tanh tensor_to_shape tile to_vdevice topk tril triu trunc tuple unique
        variance where wrap_param zeros zeros_like""",
    "R.builtin": "alloc_tensor stop_lift_params",
    "R.ccl": "allgather allreduce broadcast_from_worker0 scatter_from_worker0",
    "R.dist": """annotate_sharding call_tir call_tir_local_view const redistribute
        redistribute_replica_to_shard""",
    "R.grad": """avg_pool2d_backward end_checkpoint max_pool2d_backward nll_loss_backward no_grad
        start_checkpoint take_backward""",
    "R.image": "affine_grid grid_sample resize2d resize3d",
    "R.memory": "alloc_storage alloc_tensor ensure_zero_offset kill_storage kill_tensor view",
    "R.nn": """adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d attention attention_bias
        attention_var_len avg_pool1d avg_pool2d avg_pool3d batch_flatten batch_norm conv1d
        conv1d_transpose conv2d conv2d_transpose conv3d conv3d_transpose cross_entropy_with_logits
        dropout gelu gelu_tanh group_norm instance_norm layer_norm leakyrelu log_softmax max_pool1d
        max_pool2d max_pool3d nll_loss pad pixel_shuffle prelu relu relu6 rms_norm selu silu softmax
        softplus""",
    "R.vision": """all_class_non_max_suppression get_valid_counts multibox_transform_loc
        non_max_suppression roi_align roi_pool""",
    "R.vm": "alloc_storage alloc_tensor call_tir_dyn kill_object",
    "T": """Add And Assert Bind BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Break Broadcast Buffer
        BufferLoad Call Cast CommReducer ComposeLayout Continue Div EQ Else FloatImm FloorDiv FloorMod
        GE GT If IntImm Iter IterVar LE LShift LT Let LetStmt Max Min Mod Mul NE Not Or Ptr R RShift
        Ramp Range Reduce Return S Select Shuffle SizeVar StringImm Sub TVMBackendAllocWorkspace
        TVMBackendFreeWorkspace Then TileLayout Tuple Var While
        abs acos acosh address_of alloc_buffer alloc_local alloc_scalar alloc_shared allocate
        allocate_const asin asinh assume atan atan2 atanh attr bind bitwise_and bitwise_not bitwise_or
        bitwise_xor block block_attr bool boolean break_loop broadcast buffer buffer_decl
        buffer_store buffer_var call_intrin cast ceil ceildiv clz comm_reducer continue_loop copysign cos cosh
        decl_buffer decl_scalar dp4a env_thread erf evaluate exp exp10 exp2 fabs floor floordiv floormod fma fmod
        func_attr get_active_lane_mask grid handle handle_add_byte_offset hypot if_then_else
        ignore_loop_partition index_map infinity init isfinite isinf isnan isnullptr iter_var
        launch_thread ldexp let likely local_scalar log log10 log1p log2 masked_load masked_store
        match_buffer max max_value min min_value nearbyint nextafter parallel popcount pow prefetch
        ptr ptr_byte_offset q_multiply_shift q_multiply_shift_per_axis ramp reads realize reinterpret
        ret round rsqrt sblock sblock_alloc_buffer sblock_attr serial shared_scalar shift_left
        shift_right sigmoid sin sinh sqrt tan tanh target thread_binding trunc truncdiv truncmod
        tvm_access_ptr tvm_storage_sync tvm_thread_allreduce tvm_thread_invariant tvm_tuple
        tvm_warp_activemask tvm_warp_shuffle tvm_warp_shuffle_down tvm_warp_shuffle_up
        tvm_warp_shuffle_xor type_annotation undef unroll var vectorcombine vectorhigh vectorized
        vectorlow void vscale where writes""",
    "T.axis": "R S opaque reduce remap scan spatial",
}
_NAMES = {f"{space}.{name}" for space, names in _LISTED.items() for name in names.split()}
_DTYPE = re.compile(r"T\.(u?int|b?float|bf|[iuf]|e\dm\d_float)\d\w*")
DECORATORS = ("R.function", "T.prim_func")
MODULE_DECORATOR = "I.ir_module"


def builds_ir(name: str) -> bool:
    return name in _NAMES or bool(_DTYPE.fullmatch(name))

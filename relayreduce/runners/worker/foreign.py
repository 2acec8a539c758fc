"""Finds anything in TVM's IR that would run code from outside the IR.

A text can spell one call in many ways, but the IR has one form for it. The IR is read from TVM's own serialisation,
which reaches every node, even those that a visitor skips.
"""

from __future__ import annotations

import ctypes
import json
import re
from collections.abc import Iterator
from typing import Any

import tvm

_KERNEL_OPERATORS = frozenset(
    """acos acosh asin asinh assume atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor
    break_loop ceil clz continue_loop copysign cos cosh ctpop dp4a erf exp exp10 exp2 fabs floor fma
    fmod hypot if_then_else ignore_loop_partition isfinite isinf isnan large_uint_imm ldexp likely log
    log10 log1p log2 nearbyint nextafter popcount pow q_multiply_shift q_multiply_shift_per_axis
    reinterpret ret round rsqrt shift_left shift_right sigmoid sin sinh sqrt tan tanh trunc undef
    vectorcombine vectorhigh vectorlow vscale
    TVMBackendAllocWorkspace TVMBackendFreeWorkspace address_of buffer_data buffer_offset
    get_active_lane_mask handle_add_byte_offset isnullptr masked_load masked_store prefetch
    ptr_byte_offset tvm_access_ptr tvm_storage_sync tvm_thread_allreduce tvm_thread_invariant tvm_tuple
    tvm_warp_activemask tvm_warp_shuffle tvm_warp_shuffle_down tvm_warp_shuffle_up tvm_warp_shuffle_xor
    type_annotation""".split()  # noqa: SIM905
)
# These Relax operators are allowed in addition to those that TVM legalizes into its own kernels.
_GRAPH_OPERATORS = frozenset(
    """argsort assert_op builtin.alloc_tensor builtin.stop_lift_params call_tir call_tir_inplace
    call_tir_with_grad cumprod cumsum dist.annotate_sharding dist.call_tir_local_view dist.redistribute
    ewise_fma hint_on_device invoke_closure invoke_pure_closure isfinite isinf isnan make_closure
    memory.alloc_storage memory.alloc_tensor memory.ensure_zero_offset memory.kill_storage
    memory.kill_tensor memory.view multinomial_from_uniform nonzero null_value print shape_of
    shape_to_tensor sort tensor_to_shape to_vdevice topk unique vm.alloc_storage vm.alloc_tensor
    vm.call_tir_dyn vm.kill_object wrap_param""".split()  # noqa: SIM905
)
# These keys of `T.attr` are allowed. The coprocessor's keys are not, since their value names a C function.
_SCOPES = re.compile(
    r"pragma_\w+|async_\w+|buffer_\w+|device_\w+|double_buffer_\w+|fragment_\w+|tirx\.\w+"
    r"|(compute|extern|loop|prefetch|realize|reduce|rolling_buffer|volatile)_scope"
    r"|(pipeline_exec|pipeline_stage|scan_init|scan_update)_scope|axis_separators|hand_threaded"
    r"|layout_transforms|storage_alignment|target|thread_extent|virtual_thread"
)
_LINKS_CODE = re.compile(
    r"(pragma_)?import_(c|llvm)|external_mods|c_source|cl-opt|system_lib_prefix"
)
# Only these targets are allowed. Other targets run a tool or emit host C, where a name or message could become code.
_TARGETS = ("llvm", "cuda", "nvptx", "rocm", "metal", "opencl", "vulkan", "webgpu")
_TYPE_RELATIONS = "tvm.relay.type_relation."
_RELAY_METADATA = re.compile(r"#\[\s*metadata\s*\]")


def _is_allowed(operator: str, is_relay: bool) -> bool:
    dialect, _, name = operator.partition(".")
    if dialect == "relax":
        return name in _GRAPH_OPERATORS or tvm.ir.Op.get(operator).get_attr("FLegalize") is not None
    return name in _KERNEL_OPERATORS or (is_relay and dialect != "tir")


def _nodes(item: object) -> list[tuple[str, Any, list[str]]]:
    """Returns the kind, content and keys of each IR node, from either of the JSON forms that TVM has used."""
    return [
        (
            node.get("type", node.get("type_key")).rpartition(".")[2],
            node.get("data", node.get("repr_str", node.get("attrs"))),
            node.get("keys", []),
        )
        for node in json.loads(tvm.ir.save_json(item))["nodes"]
    ]


def in_nodes(item: object, is_relay: bool = False) -> Iterator[str]:
    nodes = _nodes(item)
    for kind, content, keys in nodes:
        if kind == "Op" and not _is_allowed(content, is_relay):
            yield f"a call of {content}"
        elif kind == "EnvFunc" and not str(content).startswith(_TYPE_RELATIONS):
            yield f"the registered function {content}"
        elif kind == "ExternFunc":
            yield "an external function"
        elif kind == "PrimFunc" and is_relay:
            yield "a kernel"
        elif kind == "TargetKind" and content not in _TARGETS:
            yield f"the target {content}"
        elif kind == "AttrStmt":
            if not _SCOPES.fullmatch(key := str(nodes[int(content["attr_key"])][1])):
                yield f"the attribute {key}"
        for word in (content, *keys):
            if isinstance(word, str) and _LINKS_CODE.fullmatch(word):
                yield f"the attribute {word}"


def in_symbols(module: Any) -> Iterator[str]:
    """Yields unsafe function names. If a function is left out of the build, a call runs another of the same name."""
    kernels = {v: f for v, f in module.functions.items() if type(f).__name__ == "PrimFunc"}
    named_like_c = []
    for variable, function in module.functions.items():
        attributes = function.attrs or {}
        symbols = [attributes["global_symbol"]] if "global_symbol" in attributes else []
        for name in map(str, [variable.name_hint, *symbols]):
            if not re.fullmatch(r"\w*", name) or tvm.get_global_func(name, allow_missing=True):
                yield f"a function named {name!r}"
            elif variable in kernels and hasattr(ctypes.CDLL(None), name):
                named_like_c.append(name)
    if named_like_c and any(node[0] == "GlobalVar" for f in kernels.values() for node in _nodes(f)):
        yield f"a kernel named {named_like_c[0]!r}, as a C function is"


def in_saved_relay(saved: str) -> list[str]:
    """Checks a Relay module saved as JSON. Loading the module runs no code, but type inference can."""
    return list(in_nodes(tvm.ir.load_json(saved), is_relay=True))


def in_relay_metadata(text: str) -> list[str]:
    """Checks Relay metadata, loaded as by the parser, which accepts more than `load_json` and infers types at once."""
    found: list[str] = []
    for mark in _RELAY_METADATA.finditer(text):
        try:
            table = tvm.get_global_func("node.LoadJSON")(text[mark.end() :])
        except tvm.TVMError:  # The mark is in a comment, or the parser will report the damage.
            continue
        found += in_nodes(table, is_relay=True)
    return found

"""Lists the Relay operators whose attributes TVM's parser cannot rebuild from the output of `print(mod)`.

The parser uses the attrs type that an operator is registered with. Up to Relay's last release, these
operators are registered with no attrs type or with the wrong one.
"""

UNREGISTERED = {
    "annotation.cast_hint": "CastHintAttrs",
    "annotation.compiler_begin": "CompilerAttrs",
    "annotation.compiler_end": "CompilerAttrs",
    "collapse_sum_to": "InitOpAttrs",
    "cumprod": "ScanopAttrs",
    "cumsum": "ScanopAttrs",
    "dft": "DFTAttrs",
    "dyn.expand_dims": "DynExpandDimsAttrs",
    "nn.dilate": "DilateAttrs",
    "scatter_elements": "ScatterElementsAttrs",
    "scatter_nd": "ScatterNDAttrs",
    "stft": "StftAttrs",
    "trilu": "TriluAttrs",
    "unique": "UniqueAttrs",
    "vision.all_class_non_max_suppression": "AllClassNonMaximumSuppressionAttrs",
    "vision.get_valid_counts": "GetValidCountsAttrs",
    "vision.non_max_suppression": "NonMaximumSuppressionAttrs",
    "vision.proposal": "ProposalAttrs",
    "vision.regular_non_max_suppression": "RegularNonMaximumSuppressionAttrs",
    "vision.roi_align": "ROIAlignAttrs",
    "vision.roi_pool": "ROIPoolAttrs",
}
MISREGISTERED = {"nn.avg_pool2d_grad": "AvgPool2DAttrs", "nn.contrib_dense_pack": "DensePackAttrs"}

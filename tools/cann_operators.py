"""What CANN's source reads of ONNX, and where the ops' graphs go beyond it.

`tests/backends/onnx/test_every_op.py` holds `NOT_FOUND` to the graphs that an export writes.
"""

# The standard operators that the `*_onnx_plugin.cpp` files register at opset 18, in ops-nn at
# e5c3fa932, ops-math at c41933244 and ops-cv at 6ae87653, all of August 2026.
_REGISTERED = """
    Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool BatchNormalization
    Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Cast CastLike Ceil Celu Clip
    Col2Im Compress Concat ConcatFromSequence ConstantOfShape Conv ConvTranspose Cos Cosh CumSum
    DepthToSpace Det Div Dropout Einsum Elu Equal Erf Exp Expand EyeLike Flatten Floor GRU
    Gather GatherElements GatherND Gemm GlobalAveragePool GlobalLpPool GlobalMaxPool Greater
    GreaterOrEqual GridSample HardSigmoid HardSwish Hardmax Identity If InstanceNormalization
    IsInf IsNaN LRN LSTM LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax
    LpNormalization LpPool MatMul Max MaxPool MaxRoiPool MaxUnpool Mean
    MeanVarianceNormalization Min Mish Mod Mul Multinomial Neg NonMaxSuppression NonZero Not
    OneHot Or PRelu Pad Pow RandomNormal RandomNormalLike RandomUniform RandomUniformLike Range
    Reciprocal ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
    ReduceSumSquare Relu Reshape Resize ReverseSequence RoiAlign Round ScatterElements ScatterND
    Selu SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert SequenceLength
    Shape Shrink Sigmoid Sign Sin Sinh Size Slice Softmax SoftmaxCrossEntropyLoss Softplus
    Softsign SpaceToDepth Split SplitToSequence Sqrt Squeeze Sub Sum Tan Tanh ThresholdedRelu
    Tile TopK Transpose Trilu Unique Unsqueeze Where Xor
"""
# A `Constant` is data, as a weight is, so it is not counted against a graph.
FOUND = frozenset([*_REGISTERED.split(), "Constant"])

_WITH_A_LOOP = """
    furthest_point_sample furthest_point_sample_with_dist nms_quadri nms_rotated soft_nms
    stacked_furthest_point_sample
"""
# For each op whose graph has any, the operators that are not among those found.
NOT_FOUND = {name: {"Loop"} for name in _WITH_A_LOOP.split()}

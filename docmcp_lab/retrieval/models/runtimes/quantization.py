"""Int8 quantization of a graph's weight matrices and embedding tables.

Standard dynamic quantization has one scale for all activations, so a transformer's few outliers round the
others to zero. Here each channel is first scaled by a constant (Xiao et al. 2023, "SmoothQuant"), and each
token by its own maximum (Yao et al. 2022, "ZeroQuant").
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.models.runtimes.cpu import TOKEN_CODES, Feed, create_session
from docmcp_lab.retrieval.models.runtimes.graph_builder import RUNTIME_DOMAIN, GraphBuilder

_MIN_TABLE_ROWS = 256
_MIN_SCALE = 1e-12
# The share of an outlier channel's magnitude, as an exponent, that moves from activations to weights.
_SMOOTHING_STRENGTH = 0.4


class QuantizedGraph(NamedTuple):
    """`weight_count` is that of the integer products. The input TOKEN_CODES takes rows of `token_table`."""

    model: ModelProto
    weight_count: int
    token_table: Array | None


def quantize_graph(graph_path: Path, calibration_feeds: Sequence[Feed]) -> QuantizedGraph:
    model = onnx.load(graph_path)
    graph, nodes = model.graph, list(model.graph.node)
    constants = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}
    matrix_names = {name for name, tensor in constants.items() if not tensor.dims[0] % 2}
    products_by_input: dict[str, list[NodeProto]] = {}
    for node in nodes:
        if node.op_type == "MatMul" and node.input[1] in matrix_names:
            products_by_input.setdefault(node.input[0], []).append(node)
    channel_maxima = _measure_channel_maxima(graph_path, list(products_by_input), calibration_feeds)

    graph.ClearField("node")
    builder, weight_count, token_table = GraphBuilder(graph, "int8_"), 0, None
    for node in nodes:
        if node.op_type == "Gather" and _is_embedding_table(constants.get(node.input[0]), nodes):
            codes = _add_table_lookup(builder, node, numpy_helper.to_array(constants[node.input[0]]))
            token_table = token_table if codes is None else codes
        elif node.op_type != "MatMul" or node.input[1] not in matrix_names:
            graph.node.append(node)
        elif products := products_by_input.pop(node.input[0], None):
            weights = [numpy_helper.to_array(constants[product.input[1]]) for product in products]
            _add_integer_products(builder, products, weights, channel_maxima[node.input[0]])
            weight_count += sum(matrix.size for matrix in weights)
    for name in constants.keys() - {name for node in graph.node for name in node.input}:
        graph.initializer.remove(constants[name])
    if all(opset.domain != RUNTIME_DOMAIN for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(RUNTIME_DOMAIN, 1))
    return QuantizedGraph(model, weight_count, token_table)


def _measure_channel_maxima(graph_path: Path, names: list[str], feeds: Sequence[Feed]) -> dict[str, Array]:
    """For each of the tensors `names`, the largest magnitude in each channel over all `feeds`."""
    model = onnx.load(graph_path, load_external_data=False)
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    # Beside the original, so that it finds the same weights.
    onnx.save(model, calibration_path := graph_path.with_stem("calibration"))
    session = create_session(calibration_path)
    calibration_path.unlink()
    input_names = [item.name for item in session.get_inputs()]
    outputs = [session.run(names, {name: feed[name] for name in input_names}) for feed in feeds]
    return {
        name: np.abs(np.vstack([tensor.reshape(-1, tensor.shape[-1]) for tensor in tensors])).max(axis=0)
        for name, *tensors in zip(names, *outputs, strict=False)
    }


def _add_integer_products(
    builder: GraphBuilder, products: list[NodeProto], weights: list[Array], channel_maxima: Array
) -> None:
    """Add the nodes that replace `products`, which share their input."""
    # A channel that was quiet during calibration may not stay so, and must not be amplified.
    magnitudes = np.maximum(channel_maxima, np.median(channel_maxima)) + _MIN_SCALE
    row_norms = np.linalg.norm(np.hstack(weights), axis=1) + _MIN_SCALE
    channel_scales = (magnitudes / row_norms) ** _SMOOTHING_STRENGTH
    smoothed = builder.add_node("Mul", products[0].input[0], 1 / channel_scales)
    token_maxima = builder.add_node("ReduceMax", builder.add_node("Abs", smoothed), axes=[-1])
    token_scales = builder.add_node("Add", token_maxima, np.array(_MIN_SCALE, np.float32))
    scaled = builder.add_node("Div", smoothed, token_scales)
    for product, matrix in zip(products, weights, strict=True):
        codes, scales = quantize_matrix(matrix * channel_scales[:, None])
        unscaled = builder.add_node("DynamicQuantizeMatMul", scaled, codes, scales, domain=RUNTIME_DOMAIN)
        builder.add_node("Mul", unscaled, token_scales, output=product.output[0])


def quantize_matrix(matrix: Array) -> tuple[Array, Array]:
    """The int8 codes of `matrix`, and a scale for each column.

    AVX2 adds the products of two adjacent rows in 16 bits. With inputs up to 255, that cannot overflow if
    the two codes add up to at most 128.
    """
    pair_sums = matrix[::2] + matrix[1::2]
    maxima = np.maximum(np.abs(matrix).max(axis=0), np.abs(pair_sums).max(axis=0))
    scales = np.maximum(maxima, _MIN_SCALE) / 127
    return np.rint(matrix / scales).astype(np.int8), scales


def _is_embedding_table(tensor: TensorProto | None, nodes: Sequence[NodeProto]) -> bool:
    return (
        tensor is not None
        and tensor.data_type in (TensorProto.FLOAT, TensorProto.BFLOAT16)
        and tensor.dims[0] >= _MIN_TABLE_ROWS
        and sum(tensor.name in node.input for node in nodes) == 1
    )


def _add_table_lookup(builder: GraphBuilder, gather: NodeProto, table: Array) -> Array | None:
    """Replace `gather` by one of int8 codes with a scale per row.

    The table that `input_ids` index is most of a small model. Its codes are returned instead of stored in the
    graph, where every page that a lookup touches would stay in a server's memory.
    """
    rows, indexes = table.astype(np.float32), gather.input[1]
    scales = np.maximum(np.abs(rows).max(axis=1, keepdims=True), _MIN_SCALE) / 127
    codes = np.rint(rows / scales).astype(np.int8)
    has_input = any(item.name == TOKEN_CODES for item in builder.graph.input)
    if is_token_table := indexes == "input_ids" and not has_input:
        shape = [1, "tokens", codes.shape[1]]
        builder.graph.input.append(helper.make_tensor_value_info(TOKEN_CODES, TensorProto.INT8, shape))
    row_codes = TOKEN_CODES if is_token_table else builder.add_node("Gather", codes, indexes)
    row_floats = builder.add_node("Cast", row_codes, to=TensorProto.FLOAT)
    builder.add_node("Mul", row_floats, builder.add_node("Gather", scales, indexes), output=gather.output[0])
    return codes if is_token_table else None

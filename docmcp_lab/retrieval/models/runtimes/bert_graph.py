"""Builds the graph of a BERT-like embedding model from its weights, as the input of int8 quantization.

A traced graph has many more nodes, and computes the last layer for tokens that pooling discards.
"""

from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from docmcp_lab.core.storage.arrays import Array
from docmcp_lab.retrieval.models.runtimes.graph_builder import RUNTIME_DOMAIN, GraphBuilder
from docmcp_lab.retrieval.models.runtimes.tracing import OPSET_VERSION
from docmcp_lab.retrieval.models.runtimes.unpadded import BERT_MODEL_TYPES, get_first_position


def can_build_bert_graph(model: Any) -> bool:
    module_types = [type(module).__name__ for module in model]
    return (
        module_types in (["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"])
        and model.config.model_type in BERT_MODEL_TYPES
        and model.config.hidden_act == "gelu"
        and model[1].pooling_mode in ("cls", "mean")
        and model[1].include_prompt
        and not model.truncate_dim
    )


def build_bert_graph(model: Any) -> ModelProto:
    """From the `input_ids` of one text to its vector."""
    network, pools_first_token = model[0].model, model[1].pooling_mode == "cls"
    builder = _BertBuilder(network.config.num_attention_heads)
    states = builder.embed_tokens(network.embeddings)
    for layer in network.encoder.layer:
        if pools_first_token and layer is network.encoder.layer[-1]:
            residual = builder.add_node("Gather", states, np.array([0]), axis=1)
            context = builder.attend_from_first_token(layer.attention.self, residual, states)
        else:
            residual, context = states, builder.attend(layer.attention.self, states)
        states = builder.add_output_block(layer.attention.output, context, residual)
        states = builder.add_feed_forward(layer, states)
    vector = builder.add_node("ReduceMean", states, axes=[0, 1], keepdims=0)
    if type(model[-1]).__name__ == "Normalize":
        vector = builder.add_node("LpNormalization", vector)
    builder.graph.output.append(helper.make_tensor_value_info(vector, TensorProto.FLOAT, [None]))
    opsets = [helper.make_opsetid("", OPSET_VERSION), helper.make_opsetid(RUNTIME_DOMAIN, 1)]
    return helper.make_model(builder.graph, opset_imports=opsets, ir_version=8)


def _to_array(tensor: Any) -> Array:
    array: Array = tensor.detach().float().numpy()
    return array


class _BertBuilder(GraphBuilder):
    """States have the shape (1, tokens, width). Arguments named after modules are transformers' modules."""

    def __init__(self, head_count: int) -> None:
        input_ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, [1, "tokens"])
        super().__init__(helper.make_graph([], "bert", [input_ids], []), "bert")
        self._head_count = head_count

    def embed_tokens(self, embeddings: Any) -> str:
        first_position = get_first_position(embeddings)
        position_table = embeddings.position_embeddings.weight[first_position:]
        position_table = position_table + embeddings.token_type_embeddings.weight[0]
        token_count = self.add_node("Shape", "input_ids", start=1)
        positions = self.add_node("Slice", np.arange(len(position_table)), np.array([0]), token_count)
        word_vectors = self.add_node("Gather", _to_array(embeddings.word_embeddings.weight), "input_ids")
        position_vectors = self.add_node("Gather", _to_array(position_table), positions)
        return self._add_and_normalize(embeddings.LayerNorm, word_vectors, position_vectors)

    def attend(self, attention: Any, states: str) -> str:
        linears = (attention.query, attention.key, attention.value)
        projections = [self._multiply(states, linear) for linear in linears]
        biases = np.concatenate([_to_array(linear.bias) for linear in linears])
        return self.add_node(
            "MultiHeadAttention", *projections, biases, domain=RUNTIME_DOMAIN, num_heads=self._head_count
        )

    def attend_from_first_token(self, attention: Any, first_state: str, states: str) -> str:
        """With one query, the key and value matrices multiply one row per head instead of one per token.

        The key's bias is omitted: it adds the same number to every logit of a head.
        """
        head_size = attention.query.out_features // self._head_count
        head_mask = np.eye(self._head_count, dtype=np.float32).repeat(head_size, axis=1)
        query = self._apply_linear(first_state, attention.query)
        head_queries = self.add_node("Mul", query, head_mask * head_size**-0.5)
        projected_queries = self.add_node("MatMul", head_queries, _to_array(attention.key.weight))
        logits = self.add_node("FusedMatMul", projected_queries, states, domain=RUNTIME_DOMAIN, transB=1)
        mean_states = self.add_node("MatMul", self.add_node("Softmax", logits), states)
        values = self.add_node("Mul", self._apply_linear(mean_states, attention.value), head_mask)
        return self.add_node("ReduceSum", values, np.array([1]))

    def add_feed_forward(self, layer: Any, states: str) -> str:
        """FastGelu approximates GELU by tanh, which moves a cosine a hundredth as far as int8 does."""
        linear = layer.intermediate.dense
        products = self._multiply(states, linear)
        activations = self.add_node("FastGelu", products, _to_array(linear.bias), domain=RUNTIME_DOMAIN)
        return self.add_output_block(layer.output, activations, states)

    def add_output_block(self, output: Any, states: str, residual: str) -> str:
        return self._add_and_normalize(output.LayerNorm, self._apply_linear(states, output.dense), residual)

    def _add_and_normalize(self, norm: Any, first: str, second: str) -> str:
        """ONNX Runtime's fused SkipLayerNormalization takes five times as long on a CPU."""
        parameters = _to_array(norm.weight), _to_array(norm.bias)
        total = self.add_node("Add", first, second)
        return self.add_node("LayerNormalization", total, *parameters, epsilon=norm.eps)

    def _apply_linear(self, states: str, linear: Any) -> str:
        return self.add_node("Add", self._multiply(states, linear), _to_array(linear.bias))

    def _multiply(self, states: str, linear: Any) -> str:
        return self.add_node("MatMul", states, _to_array(linear.weight).T)

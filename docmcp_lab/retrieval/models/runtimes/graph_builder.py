"""Appends nodes and constants to an ONNX graph."""

from typing import Any

import numpy as np
from onnx import GraphProto, helper, numpy_helper

from docmcp_lab.core.storage.arrays import Array

# The operators that ONNX Runtime adds to the standard ones.
RUNTIME_DOMAIN = "com.microsoft"


class GraphBuilder:
    def __init__(self, graph: GraphProto, name_prefix: str) -> None:
        self.graph = graph
        self._name_prefix = name_prefix

    def add_node(self, operator: str, *inputs: str | Array, output: str = "", **attributes: Any) -> str:
        """Return the name of the node's output. An array among `inputs` becomes a constant."""
        output = output or f"{self._name_prefix}{len(self.graph.node)}"
        names = []
        for index, value in enumerate(inputs):
            names.append(value if isinstance(value, str) else f"{output}.{index}")
            if not isinstance(value, str):
                self.graph.initializer.append(numpy_helper.from_array(np.asarray(value), names[-1]))
        self.graph.node.append(helper.make_node(operator, names, [output], **attributes))
        return output

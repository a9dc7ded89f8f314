#!/usr/bin/env python3
"""Convert a MediaPipe .tflite network to the safetensors file that src/face/graph.rs runs.

Needs `pip install tflite safetensors numpy`. models/face/README.md names the inputs.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import tflite
from numpy.typing import NDArray
from safetensors.numpy import save_file

DTYPES = {
    tflite.TensorType.FLOAT32: np.float32,
    tflite.TensorType.FLOAT16: np.float16,
    tflite.TensorType.INT32: np.int32,
}
PARAMETERLESS_OPS = {
    "RELU": "relu",
    "MAX_POOL_2D": "max-pool",
    "RESIZE_BILINEAR": "double",
    "DEPTH_TO_SPACE": "spread",
}
OPTIONS = {
    "CONV_2D": tflite.Conv2DOptions,
    "DEPTHWISE_CONV_2D": tflite.DepthwiseConv2DOptions,
    "ADD": tflite.AddOptions,
}
INDEX_VECTORS = {
    tflite.SparseIndexVector.Uint8Vector: tflite.Uint8Vector,
    tflite.SparseIndexVector.Uint16Vector: tflite.Uint16Vector,
}


def unpack_table(table_type: Any, table: Any) -> Any:
    value = table_type()
    value.Init(table.Bytes, table.Pos)
    return value


def densify_tensor(values: NDArray[Any], tensor: Any) -> NDArray[Any]:
    """Returns the dense form of a tensor whose last axis is stored as compressed sparse rows."""
    axis = tensor.Sparsity().DimMetadata(tensor.ShapeLength() - 1)
    starts = unpack_table(
        INDEX_VECTORS[axis.ArraySegmentsType()], axis.ArraySegments()
    ).ValuesAsNumpy()
    columns = unpack_table(
        INDEX_VECTORS[axis.ArrayIndicesType()], axis.ArrayIndices()
    ).ValuesAsNumpy()
    dense = np.zeros((len(starts) - 1, tensor.ShapeAsNumpy()[-1]), values.dtype)
    dense[np.repeat(np.arange(len(dense)), np.diff(starts)), columns] = values
    return dense


class Converter:
    """Indexes values as graph.rs does: 0 is the input, and step n produces value n + 1."""

    def __init__(self, path: Path) -> None:
        self.model = tflite.Model.GetRootAs(path.read_bytes())
        self.graph = self.model.Subgraphs(0)
        self.values: dict[int, int] = {self.graph.Inputs(0): 0}
        self.constant_sources: dict[int, int] = {}
        self.steps: list[dict[str, Any]] = []
        self.tensors: dict[str, NDArray[Any]] = {}
        for index in range(self.graph.OperatorsLength()):
            self.add_operator(self.graph.Operators(index))

    def read_constant(self, index: int) -> NDArray[Any]:
        tensor = self.graph.Tensors(self.constant_sources.get(index, index))
        data = self.model.Buffers(tensor.Buffer()).DataAsNumpy()
        values = np.frombuffer(data, DTYPES[tensor.Type()])
        return (densify_tensor(values, tensor) if tensor.Sparsity() else values).reshape(
            tensor.ShapeAsNumpy()
        )

    def store_tensor(self, name: str, array: NDArray[Any]) -> None:
        self.tensors[f"{len(self.steps)}.{name}"] = np.ascontiguousarray(array)

    def add_operator(self, operator: Any) -> None:
        name = tflite.opcode2name(self.model.OperatorCodes(operator.OpcodeIndex()).BuiltinCode())
        source, *other_inputs = (int(index) for index in operator.InputsAsNumpy())
        output = operator.Outputs(0)
        if name in ("DEQUANTIZE", "DENSIFY"):
            self.constant_sources[output] = self.constant_sources.get(source, source)
        elif name == "RESHAPE":  # graph.rs flattens the outputs, channels last.
            self.values[output] = self.values[source]
        else:
            options = (
                unpack_table(OPTIONS[name], operator.BuiltinOptions()) if name in OPTIONS else None
            )
            self.steps.append(
                {"input": self.values[source], **self.convert_operator(name, options, other_inputs)}
            )
            if options and options.FusedActivationFunction() == tflite.ActivationFunctionType.RELU:
                self.steps.append({"input": len(self.steps), "op": "relu"})
            self.values[output] = len(self.steps)

    def convert_operator(self, name: str, options: Any, other_inputs: list[int]) -> dict[str, Any]:
        if name in ("CONV_2D", "DEPTHWISE_CONV_2D"):
            order = (0, 3, 1, 2) if name == "CONV_2D" else (3, 0, 1, 2)
            self.store_tensor("weight", self.read_constant(other_inputs[0]).transpose(order))
            self.store_tensor("bias", self.read_constant(other_inputs[1]))
            is_same_padding = options.Padding() == tflite.Padding.SAME
            return {"op": "conv", "stride": options.StrideW(), "same": is_same_padding}
        if name == "PRELU":
            self.store_tensor("weight", self.read_constant(other_inputs[0]).flatten())
            return {"op": "prelu"}
        if name == "ADD":
            return {"op": "add", "other": self.values[other_inputs[0]]}
        if name == "PAD":
            padding = self.read_constant(other_inputs[0])
            return (
                {"op": "border"} if padding[1, 0] else {"op": "pad", "channels": int(padding[3, 1])}
            )
        return {"op": PARAMETERLESS_OPS[name]}

    def save_graph(self, path: Path) -> None:
        outputs = [self.values[index] for index in self.graph.OutputsAsNumpy()]
        graph = json.dumps({"steps": self.steps, "outputs": outputs}, separators=(",", ":"))
        save_file(self.tensors, path, {"lipread": graph})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tflite", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    Converter(args.tflite).save_graph(args.out)


if __name__ == "__main__":
    main()

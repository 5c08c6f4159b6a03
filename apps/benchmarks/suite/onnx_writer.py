"""Writes ONNX graphs directly, which is far quicker than exporting and quantising large models."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
import torch
from onnx import TensorProto, helper
from torch import Tensor

TYPES = {
    torch.float32: TensorProto.FLOAT,
    torch.bfloat16: TensorProto.BFLOAT16,
    torch.int8: TensorProto.INT8,
    torch.uint8: TensorProto.UINT8,
    torch.int32: TensorProto.INT32,
    torch.int64: TensorProto.INT64,
}


class Writer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self.data = folder / "weights.data"
        self.data.touch()

    def node(self, kind: str, *inputs: str | Tensor, output: str = "", **attributes: object) -> str:
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        domain, _, kind = kind.rpartition(".")
        output = output or f"{kind}_{len(self.nodes)}"
        self.nodes.append(
            helper.make_node(kind, names, [output], None, None, domain, None, **attributes)
        )
        return output

    def store(self, value: Tensor) -> int:
        """Appends it to the file of weights, and gives its offset."""
        with self.data.open("ab") as file:
            offset = file.tell()
            file.write(value.cpu().flatten().view(torch.uint8).numpy().data)
        return offset

    def constant(self, value: Tensor, offset: int | None = None) -> str:
        """With an `offset`, it has been stored there already."""
        name = f"constant_{len(self.constants)}"
        tensor = TensorProto(name=name, dims=value.shape, data_type=TYPES[value.dtype])
        if offset is None and value.nbytes < 1024:
            tensor.raw_data = value.cpu().flatten().view(torch.uint8).numpy().tobytes()
        else:
            offset = self.store(value) if offset is None else offset
            tensor.data_location = TensorProto.EXTERNAL
            place = {"location": self.data.name, "offset": offset, "length": value.nbytes}
            for key, text in place.items():
                tensor.external_data.add(key=key, value=str(text))
        self.constants.append(tensor)
        return name

    def weight_bytes(self) -> int:
        """What the constants would take in a file that had each of them apart."""
        places = [{entry.key: entry.value for entry in x.external_data} for x in self.constants]
        return sum(int(place.get("length", 0)) for place in places)

    def save(self, name: str, inputs: Mapping[str, Tensor], outputs: Sequence[str]) -> Path:
        ports = [
            helper.make_tensor_value_info(n, TYPES[x.dtype], x.shape) for n, x in inputs.items()
        ]
        results = [onnx.ValueInfoProto(name=output) for output in outputs]
        graph = helper.make_graph(self.nodes, name, ports, results, self.constants)
        opsets = [helper.make_opsetid("", 24), helper.make_opsetid("com.microsoft", 1)]
        path = self.folder / f"{name}.onnx"
        path.write_bytes(helper.make_model(graph, opset_imports=opsets).SerializeToString())
        return path

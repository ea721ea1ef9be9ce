# /// script
# requires-python = ">=3.11"
# dependencies = ["huggingface-hub", "numpy", "onnx", "safetensors"]
# ///
"""Download the tests' cross-encoder and write it as ONNX: `uv run convert_reranker.py GRAPH OUT`.

An exporter would need PyTorch. GRAPH is the ONNX file of all-MiniLM-L6-v2, which has the same
layers, so this puts the cross-encoder's weights into it and adds the layers that give the score.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from safetensors.numpy import load_file

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"


def replace_weights(graph, weights):
    # A MatMul's weight lost its name in the export, but its node is named for the layer.
    layers = {
        node.input[1]: node.name.strip("/").removesuffix("/MatMul").replace("/", ".")
        for node in graph.node
        if node.op_type == "MatMul"
    }
    for tensor in graph.initializer:
        if tensor.name in layers:
            array = weights[f"bert.{layers[tensor.name]}.weight"].T
        else:
            array = weights[f"bert.{tensor.name}"]
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def add_classifier(graph, weights):
    pooler = ["bert.pooler.dense.weight", "bert.pooler.dense.bias"]
    classifier = ["classifier.weight", "classifier.bias"]
    arrays = {name: weights[name] for name in pooler + classifier} | {"zero": np.array(0, np.int64)}
    graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
    graph.node.extend(
        [
            helper.make_node("Gather", [graph.output[0].name, "zero"], ["first_token"], axis=1),
            helper.make_node("Gemm", ["first_token", *pooler], ["dense"], transB=1),
            helper.make_node("Tanh", ["dense"], ["pooled"]),
            helper.make_node("Gemm", ["pooled", *classifier], ["logits"], transB=1),
        ]
    )
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [None, 1]))


def main(graph_file, folder):
    model = onnx.load(graph_file)
    weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
    replace_weights(model.graph, weights)
    add_classifier(model.graph, weights)
    (folder / "onnx").mkdir(parents=True)
    onnx.save(model, folder / "onnx" / "model.onnx")
    shutil.copyfile(hf_hub_download(MODEL, "tokenizer.json"), folder / "tokenizer.json")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

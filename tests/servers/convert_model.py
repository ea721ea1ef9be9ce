# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf>=0.19", "huggingface-hub", "ml-dtypes", "numpy", "safetensors"]
# ///
"""Download the tests' chat model and write it as GGUF: `uv run convert_model.py OUT.gguf`.

llama.cpp has a converter for any model, but that one needs PyTorch.
"""

import json
import sys
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401  (teaches NumPy the weights' bfloat16)
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
Q8 = gguf.GGMLQuantizationType.Q8_0


def fetch_json(name):
    return json.loads(Path(hf_hub_download(MODEL, name)).read_bytes())


def add_architecture(writer, config):
    writer.add_name(MODEL.partition("/")[2])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size(config))
    writer.add_rope_freq_base(config["rope_theta"])


def add_tokenizer(writer, config):
    tokenizer = fetch_json("tokenizer.json")
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(kinds)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(fetch_json("tokenizer_config.json")["chat_template"])


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, stored in load_file(hf_hub_download(MODEL, "model.safetensors")).items():
        name = names.get_name(key, try_suffixes=[".weight"])
        weights = stored.astype(np.float32)
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            weights = pair_rotary_rows(weights, head_size(config))
        if weights.ndim == 2:
            writer.add_tensor(name, gguf.quantize(weights, Q8), raw_dtype=Q8)
        else:
            writer.add_tensor(name, weights)


def head_size(config):
    return config["hidden_size"] // config["num_attention_heads"]


def pair_rotary_rows(weights, size):
    """Transformers rotates row i of a head with row i + size/2; llama.cpp, with its neighbour."""
    rows = np.arange(len(weights)).reshape(-1, 2, size // 2)
    return weights[rows.transpose(0, 2, 1).ravel()]


def main(target):
    config = fetch_json("config.json")
    writer = gguf.GGUFWriter(target, arch="llama")
    add_architecture(writer, config)
    add_tokenizer(writer, config)
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(sys.argv[1])

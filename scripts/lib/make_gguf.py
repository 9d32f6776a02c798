"""Download a SmolLM2 or a MiniLM model and write it as GGUF, without needing torch.

Usage: make_gguf.py REPOSITORY OUTPUT
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Json = dict[str, Any]
Tensor = NDArray[np.float32]


def convert(repository: str, output: str) -> None:
    def fetch(name: str) -> Path:
        return Path(hf_hub_download(repository, name))

    config = json.loads(fetch("config.json").read_bytes())
    tokenizer = json.loads(fetch("tokenizer.json").read_bytes())
    writer = gguf.GGUFWriter(output, config["model_type"])
    writer.add_name(repository)
    add_shape(writer, config)
    if config["model_type"] == "bert":
        add_encoder(writer, config, tokenizer, fetch("model.safetensors"))
    else:
        add_decoder(writer, config)
        add_tokenizer(writer, config, tokenizer)
        writer.add_chat_template(
            json.loads(fetch("tokenizer_config.json").read_bytes())["chat_template"]
        )
        add_weights(writer, config, fetch("model.safetensors"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])


def add_encoder(writer: gguf.GGUFWriter, config: Json, tokenizer: Json, safetensors: Path) -> None:
    writer.add_layer_norm_eps(config["layer_norm_eps"])
    writer.add_causal_attention(False)
    writer.add_pooling_type(gguf.PoolingType.MEAN)
    ids = tokenizer["model"]["vocab"]
    writer.add_tokenizer_model("bert")
    writer.add_token_type_count(config["type_vocab_size"])
    writer.add_token_list([mark_word_start(token) for token in sorted(ids, key=ids.get)])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.BERT, config["num_hidden_layers"])
    for name, tensor in read_tensors(safetensors):
        # The rest, such as the pooler, is not used for embeddings.
        if name.startswith(("embeddings.", "encoder.")) and (
            gguf_name := names.get_name(name, try_suffixes=[".weight", ".bias"])
        ):
            writer.add_tensor(gguf_name, tensor)


def mark_word_start(token: str) -> str:
    """WordPiece marks a piece that continues a word; llama.cpp marks one that starts it."""
    if token.startswith("[") and token.endswith("]"):
        return token
    return token[2:] if token.startswith("##") else "\u2581" + token


def add_decoder(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json) -> None:
    ids = tokenizer["model"]["vocab"]
    tokens = sorted(ids, key=ids.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def add_weights(writer: gguf.GGUFWriter, config: Json, safetensors: Path) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in read_tensors(safetensors):
        if ".q_proj." in name:
            tensor = interleave_rotary_halves(tensor, config["num_attention_heads"])
        elif ".k_proj." in name:
            tensor = interleave_rotary_halves(tensor, config["num_key_value_heads"])
        gguf_name = names.get_name(name, try_suffixes=[".weight"])
        if gguf_name is None:
            sys.exit(f"{name} is not a tensor of the llama architecture")
        # llama.cpp wants the norms, which are the only vectors, in full precision.
        writer.add_tensor(gguf_name, tensor if tensor.ndim == 1 else tensor.astype(np.float16))


def read_tensors(safetensors: Path) -> Iterator[tuple[str, Tensor]]:
    with safetensors.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        data = file.read()
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        if entry["dtype"] == "F32":
            yield name, np.frombuffer(data[start:end], np.float32).reshape(entry["shape"])
        elif entry["dtype"] == "BF16":
            # numpy has no bfloat16, but it is the upper half of a float32.
            bits = np.frombuffer(data[start:end], "<u2").astype(np.uint32) << 16
            yield name, bits.view(np.float32).reshape(entry["shape"])


def interleave_rotary_halves(weight: Tensor, heads: int) -> Tensor:
    """The checkpoint rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    by_half = weight.reshape(heads, 2, -1, weight.shape[1])
    return np.stack([by_half[:, 0], by_half[:, 1]], axis=2).reshape(weight.shape)


if __name__ == "__main__":
    convert(*sys.argv[1:])

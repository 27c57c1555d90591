"""Writes and reads float32 Hugging Face folders of Llama or Mixtral, with nothing but torch."""

import json
import struct
from array import array
from pathlib import Path

import torch
from torch import Tensor

from models import Model
from torch_trainer import Mixture, Mlp, Transformer

Weights = dict[str, Tensor]


def mlp_weights(mlp: Mlp | Mixture) -> Weights:
    def projections(of: Mlp) -> tuple[Tensor, ...]:
        return *of.gate_up.weight.chunk(2), of.down.weight

    if isinstance(mlp, Mlp):
        return dict(zip(("mlp.gate_proj", "mlp.up_proj", "mlp.down_proj"), projections(mlp), strict=True))
    return {"block_sparse_moe.gate": mlp.router.weight} | {
        f"block_sparse_moe.experts.{index}.{name}": weight
        for index, expert in enumerate(mlp.experts)
        for name, weight in zip(("w1", "w3", "w2"), projections(expert), strict=True)
    }


def named_weights(network: Transformer, model: Model) -> Weights:
    """Views of the network's weights, unmerged and under their Hugging Face names."""
    weights = {"model.embed_tokens": network.embedding.weight, "model.norm": network.head.norm.weight}
    if not model.tie_embeddings:
        weights["lm_head"] = network.head.out.weight
    kv_width = model.kv_heads * model.width // model.heads
    for index, block in enumerate(network.blocks):
        q, k, v = block.qkv.weight.split((model.width, kv_width, kv_width))
        layer = {
            "input_layernorm": block.attention_norm.weight,
            "self_attn.q_proj": q,
            "self_attn.k_proj": k,
            "self_attn.v_proj": v,
            "self_attn.o_proj": block.attention_out.weight,
            "post_attention_layernorm": block.ffn_norm.weight,
            **mlp_weights(block.mlp),
        }
        weights |= {f"model.layers.{index}.{name}": weight for name, weight in layer.items()}
    return {f"{name}.weight": weight.detach() for name, weight in weights.items()}


def write_folder(folder: Path, model: Model, weights: Weights) -> None:
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "num_hidden_layers": model.layers,
        "hidden_size": model.width,
        "num_attention_heads": model.heads,
        "num_key_value_heads": model.kv_heads,
        "intermediate_size": model.ffn_width,
        "vocab_size": model.vocab,
        "max_position_embeddings": model.seq_len,
        "tie_word_embeddings": model.tie_embeddings,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10000,
    }
    if model.experts:
        config |= {
            "architectures": ["MixtralForCausalLM"],
            "model_type": "mixtral",
            "intermediate_size": model.expert_width,
            "num_local_experts": model.experts,
            "num_experts_per_tok": model.experts_per_token,
        }
    header, data = {}, bytearray()
    for name, weight in weights.items():
        begin = len(data)
        data += array("f", weight.flatten().tolist()).tobytes()
        header[name] = {"dtype": "F32", "shape": list(weight.shape), "data_offsets": [begin, len(data)]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_weights(folder: Path) -> Weights:
    contents = (folder / "model.safetensors").read_bytes()
    (length,) = struct.unpack_from("<Q", contents)
    header = json.loads(contents[8 : 8 + length])
    header.pop("__metadata__", None)
    weights = {}
    for name, entry in header.items():
        begin, end = (8 + length + offset for offset in entry["data_offsets"])
        weights[name] = torch.frombuffer(bytearray(contents[begin:end]), dtype=torch.float32).view(entry["shape"])
    return weights

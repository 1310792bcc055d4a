"""Writes the checkpoints that the engines serve. It runs on the engines' Python, which has torch.

Usage: checkpoints.py FOLDER
"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYERS = 4
HIDDEN = 64
KV_HEADS = 2
HEAD_DIM = 128
ADAPTERS = ("adapter", "adapter-retrained")
ADAPTER_RANK = 8
SHARED = {
    "vocab_size": 49152,  # of SmolLM2's tokenizer
    "max_position_embeddings": 8192,
    "initializer_range": 0.2,  # with the usual 0.02, the output would hardly depend on the context
    "bos_token_id": 1,
    "eos_token_id": 2,
    "hidden_size": HIDDEN,
    "intermediate_size": 128,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
}
GQA = SHARED | {"model_type": "llama", "num_key_value_heads": KV_HEADS, "head_dim": HEAD_DIM}
MLA = SHARED | {
    "model_type": "deepseek_v3",
    "num_key_value_heads": 4,
    "first_k_dense_replace": LAYERS,
    "q_lora_rank": None,
    "kv_lora_rank": 512,
    "qk_rope_head_dim": 64,
    "qk_nope_head_dim": 128,
    "v_head_dim": 128,
    "initializer_range": 0.05,
}
# The benchmark's model is wider, so that a recompute costs about as much as a read over its links.
LARGER = GQA | {"hidden_size": 512, "intermediate_size": 2560}
RANDOM_MODELS = {"larger": (LARGER, 0), "gqa": (GQA, 0), "gqa-retrained": (GQA, 1), "mla": (MLA, 0)}
"""Each has its dimensions and the seed of its weights."""


def write_checkpoints(folder: Path) -> None:
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM2)
    tokenizer.save_pretrained(folder / "smollm2")
    AutoModelForCausalLM.from_pretrained(SMOLLM2).save_pretrained(folder / "smollm2")
    for name, (dimensions, seed) in RANDOM_MODELS.items():
        torch.manual_seed(seed)
        model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**dimensions))
        model.save_pretrained(folder / name)
        tokenizer.save_pretrained(folder / name)
    for seed, name in enumerate(ADAPTERS):
        write_adapter(folder / name, seed)


def write_adapter(folder: Path, seed: int) -> None:
    """Write a LoRA adapter for the GQA model, which changes every layer's values."""
    torch.manual_seed(seed)
    weights = {}
    for layer in range(LAYERS):
        module = f"base_model.model.model.layers.{layer}.self_attn.v_proj"
        weights[f"{module}.lora_A.weight"] = 0.2 * torch.randn(ADAPTER_RANK, HIDDEN)
        weights[f"{module}.lora_B.weight"] = 0.2 * torch.randn(KV_HEADS * HEAD_DIM, ADAPTER_RANK)
    folder.mkdir(exist_ok=True)
    save_file(weights, folder / "adapter_model.safetensors")
    config = {
        "peft_type": "LORA",
        "r": ADAPTER_RANK,
        "lora_alpha": ADAPTER_RANK,
        "target_modules": ["v_proj"],
    }
    (folder / "adapter_config.json").write_text(json.dumps(config))


if __name__ == "__main__":
    write_checkpoints(Path(sys.argv[1]))

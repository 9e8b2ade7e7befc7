"""Llama and Qwen3 models with LoRA, as training and serving both use them."""

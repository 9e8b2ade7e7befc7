"""Tuning with LoRA, in JAX under Ray Train."""

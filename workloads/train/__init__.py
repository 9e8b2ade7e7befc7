"""Tuning with LoRA, on Ray Train and Tunix."""

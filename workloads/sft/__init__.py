"""Supervised tuning, on the trainer that DPO uses."""

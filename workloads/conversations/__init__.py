"""Conversations for supervised tuning: from the rows of a file to the tokens that are trained on."""

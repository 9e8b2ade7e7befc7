"""A run as other tools load it: a merged Hugging Face folder, or a GGUF adapter."""

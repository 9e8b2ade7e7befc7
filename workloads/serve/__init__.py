"""The OpenAI API on Ray Serve: vLLM on TPUs, and a JAX engine on CPUs."""

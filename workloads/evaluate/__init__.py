"""The tuned model against the base model and an earlier run, on the same prompts."""

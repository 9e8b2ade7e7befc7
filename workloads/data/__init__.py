"""Preference pairs: reading them, and turning them into tokens."""

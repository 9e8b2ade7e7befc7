"""Stacks: their settings, the program that composes components from them, and the offline plan."""

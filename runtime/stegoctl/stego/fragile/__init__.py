"""Fragile mode: symbols set modulo a step on the samples themselves."""

"""Hiding and revealing pictures and files."""

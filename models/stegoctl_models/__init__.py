"""Shipped bundles, one to a folder. Data only."""

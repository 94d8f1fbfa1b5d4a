"""Typed SSA graphs with nested regions and symbolic dimensions."""

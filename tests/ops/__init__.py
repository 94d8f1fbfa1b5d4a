"""Tests generated from the op declarations: declaring an op, with its samples, adds its tests."""

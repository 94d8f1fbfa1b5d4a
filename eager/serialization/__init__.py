"""Pickles and safetensors files as data, and writes that are whole or not there."""

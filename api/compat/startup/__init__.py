"""Internal: the folder that `oarlock run` puts on PYTHONPATH. Any module in it shadows one of that name."""

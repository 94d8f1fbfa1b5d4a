"""Runs exported models, oarlock's or Paddle 3's, through Paddle's serving API."""

from .config import Config, PrecisionType
from .handles import DataType, PlaceType, Tensor, get_num_bytes_of_data_type
from .predictor import Predictor, PredictorPool, create_predictor, get_version

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_version",
]

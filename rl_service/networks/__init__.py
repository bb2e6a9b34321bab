"""Network pieces shared by policies and reward models. Needs no Ray."""

from rl_service.networks.custom import CustomEncoder, EncoderSettings
from rl_service.networks.perceptron import Perceptron

__all__ = ["CustomEncoder", "EncoderSettings", "Perceptron"]

"""A functional model of the NPU. It shares no code with `convlower.cost`, so that each checks the other."""

from convlower.simulator.results import Counts, SimulatedLayer, Simulation
from convlower.simulator.run import simulate

__all__ = ["Counts", "SimulatedLayer", "Simulation", "simulate"]

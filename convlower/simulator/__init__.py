"""A functional model of the NPU. It counts what the cost model works out by formula, so each checks the other."""

from convlower.simulator.results import Counts, SimulatedLayer, Simulation
from convlower.simulator.run import simulate

__all__ = ["Counts", "SimulatedLayer", "Simulation", "simulate"]

"""Smooth test functions of 2 to 12 inputs, such as people replace with a surrogate.

The engineering models have the ranges that S. Surjanovic and D. Bingham's Virtual Library of Simulation
Experiments gives them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ROWS = 4000

type Array = np.ndarray


class Data(NamedTuple):
    x: Array  # (rows, inputs)
    y: Array  # (rows, outputs), or (rows,) of class indices
    x_test: Array
    y_test: Array


def peaks(inputs: Array) -> Array:
    """The sample surface of MATLAB."""
    x, y = inputs
    return (
        3 * (1 - x) ** 2 * np.exp(-(x**2) - (y + 1) ** 2)
        - 10 * (x / 5 - x**3 - y**5) * np.exp(-(x**2) - y**2)
        - np.exp(-((x + 1) ** 2) - y**2) / 3
    )


def oscillator(inputs: Array) -> Array:
    """The position, velocity and energy of an underdamped unit mass, some time after its release from rest."""
    time, frequency, damping_ratio, start = inputs
    decay, damped = damping_ratio * frequency, frequency * np.sqrt(1 - damping_ratio**2)
    envelope, phase = start * np.exp(-decay * time), damped * time
    position = envelope * (np.cos(phase) + decay / damped * np.sin(phase))
    velocity = -envelope * frequency**2 / damped * np.sin(phase)
    return np.stack([position, velocity, (velocity**2 + (frequency * position) ** 2) / 2])


def friedman(x: Array) -> Array:
    """The first function of Friedman (1991), without its inert inputs."""
    return 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]


def circuit(inputs: Array) -> Array:
    """The midpoint voltage of an output-transformerless (OTL) push-pull circuit: Ben-Ari and Steinberg (2007)."""
    base_1, base_2, feedback, collector_1, collector_2, gain = inputs
    base_voltage, load = 12 * base_2 / (base_1 + base_2), gain * (collector_2 + 9)
    return ((base_voltage + 0.74) * load + 11.35 * feedback + 0.74 * feedback * load / collector_1) / (load + feedback)


def piston(inputs: Array) -> Array:
    """The time of a piston's cycle: Kenett and Zacks (1998)."""
    mass, area, first_volume, spring, pressure, ambient, gas_temperature = inputs
    force = pressure * area + 19.62 * mass - spring * first_volume / area
    work = pressure * first_volume * ambient / gas_temperature
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * work) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * work / volume**2))


def borehole(inputs: Array) -> Array:
    """The flow of water between an upper and a lower aquifer: Harper and Gupta (1983)."""
    radius, reach, upper_transmissivity, upper_head, lower_transmissivity, lower_head, length, conductivity = inputs
    log_ratio = np.log(reach / radius)
    resistance = log_ratio * (1 / upper_transmissivity + 1 / lower_transmissivity)
    return 2 * np.pi * (upper_head - lower_head) / (resistance + 2 * length / (radius**2 * conductivity))


def wing(inputs: Array) -> Array:
    """The weight of a light aircraft's wing: Forrester, Sóbester and Keane (2008)."""
    area, fuel, aspect, sweep, pressure, taper, thickness, load_factor, gross_weight, paint = inputs
    cosine = np.cos(np.radians(sweep))
    shape = (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * thickness / cosine) ** -0.3
    loads = fuel**0.0035 * pressure**0.006 * (load_factor * gross_weight) ** 0.49
    return 0.036 * area**0.758 * shape * loads + area * paint


def robot_arm(inputs: Array) -> Array:
    """Where a planar arm ends: after An and Owen (2001), with six segments whose joints bend by up to 45°."""
    lengths, bends = np.split(inputs, 2)
    directions = bends.cumsum(axis=0)
    return (lengths * np.stack([np.cos(directions), np.sin(directions)])).sum(axis=1)


# Each function, from (inputs, rows) to (rows,) or (outputs, rows), with the lowest and highest value of each input.
FUNCTIONS: dict[str, tuple[Callable[[Array], Array], list[float], list[float]]] = {
    "peaks": (peaks, [-3, -3], [3, 3]),
    "oscillator": (oscillator, [0, 1, 0.05, 0.5], [4, 2, 0.5, 1.5]),
    "friedman": (friedman, [0] * 5, [1] * 5),
    "circuit": (circuit, [50, 25, 0.5, 1.2, 0.25, 50], [150, 70, 3, 2.5, 1.2, 300]),
    "piston": (piston, [30, 0.005, 0.002, 1000, 90_000, 290, 340], [60, 0.02, 0.01, 5000, 110_000, 296, 360]),
    "borehole": (
        borehole,
        [0.05, 100, 63_070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50_000, 115_600, 1110, 116, 820, 1680, 12_045],
    ),
    "wing": (
        wing,
        [150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025],
        [200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08],
    ),
    "robot_arm": (robot_arm, [0] * 6 + [-np.pi / 4] * 6, [1] * 6 + [np.pi / 4] * 6),
}


def standardised(train: Array, test: Array) -> tuple[Array, Array]:
    mean, deviation = train.mean(axis=0), train.std(axis=0)
    return (train - mean) / deviation, (test - mean) / deviation


def data(name: str, seed: int, rows: int = ROWS) -> Data:
    """Uniformly drawn, noiseless rows in float64, with inputs and outputs standardised by the training rows."""
    function, lowest, highest = FUNCTIONS[name]
    inputs = np.random.default_rng(seed).uniform(lowest, highest, (2 * rows, len(lowest)))
    outputs = np.column_stack([*np.atleast_2d(function(inputs.T))])
    (x, x_test), (y, y_test) = (standardised(*np.split(each, 2)) for each in (inputs, outputs))
    return Data(x, y, x_test, y_test)

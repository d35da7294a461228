"""Replace a simulation with a network, and optimise its inputs through that: python -m examples.surrogate

The simulation is the flight of a golf ball. The task is the longest shot that stays under a given height.
"""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize
from scipy.stats import qmc

import mlp_fast as nn

# The speed in m/s, the launch angle in degrees and the backspin in revolutions a minute.
LOWEST, HIGHEST = np.array([50.0, 6.0, 1000.0]), np.array([70.0, 30.0, 5000.0])
MAX_HEIGHT = 25.0
GRAVITY, RADIUS, AIR = 9.81, 0.0213, 0.019  # the last is the air's density times the ball's area, over twice its mass


def simulate(shot: np.ndarray) -> np.ndarray:
    """The distance and the greatest height, in metres."""
    speed, angle, surface_speed = shot[0], np.radians(shot[1]), RADIUS * shot[2] * np.pi / 30

    def motion(time: float, state: np.ndarray) -> list[float]:
        ahead, up = state[2:]
        now = np.hypot(ahead, up)
        drag, lift = 0.2 + 0.3 * surface_speed / now, 0.54 * (surface_speed / now) ** 0.4
        return [ahead, up, -AIR * now * (drag * ahead + lift * up), AIR * now * (lift * ahead - drag * up) - GRAVITY]

    def landing(time: float, state: np.ndarray) -> float:
        return state[1]

    landing.terminal, landing.direction = True, -1
    start = [0, 0, speed * np.cos(angle), speed * np.sin(angle)]
    flight = solve_ivp(motion, (0, 60), start, "DOP853", events=[landing, lambda _, state: state[3]], rtol=1e-8)
    return np.array([flight.y_events[0][0, 0], flight.y_events[1][0, 1]])


def fit_surrogate() -> nn.Network:
    shots = qmc.scale(qmc.Sobol(3, rng=0).random(256), LOWEST, HIGHEST)
    net = nn.Network.from_sizes([3, 12, 12, 2], "tanh", standardize=True, seed=0)
    net.fit(shots, [simulate(shot) for shot in shots], optimizer=nn.BFGS())
    return net


def longest_shot(net: nn.Network) -> np.ndarray:
    """The search runs in the unit cube, so that it weighs all inputs alike."""
    span = HIGHEST - LOWEST

    def values(unit: np.ndarray) -> np.ndarray:
        return net.predict(LOWEST + span * unit)

    def slopes(unit: np.ndarray) -> np.ndarray:
        return net.jacobian(LOWEST + span * unit) * span

    low_enough = {
        "type": "ineq",
        "fun": lambda unit: MAX_HEIGHT - values(unit)[1],
        "jac": lambda unit: -slopes(unit)[1],
    }
    found = minimize(
        lambda unit: (-values(unit)[0], -slopes(unit)[0]),
        np.full(3, 0.5),
        jac=True,
        bounds=[(0, 1)] * 3,
        constraints=low_enough,
        tol=1e-4,
    )
    return LOWEST + span * found.x


if __name__ == "__main__":
    surrogate = fit_surrogate()
    best = longest_shot(surrogate)
    print("Best shot: {:.1f} m/s at {:.1f} degrees, with {:.0f} rpm".format(*best))
    for name, (distance, height) in {"Surrogate": surrogate.predict(best), "Simulation": simulate(best)}.items():
        print(f"{name}: {distance:.2f} m long and {height:.2f} m high")

"""What BFGS has learned of the loss's curvature: as a dense matrix, or as its last few steps.

Both forms work in place on float64 arrays of the training state. docs/mathematics.md has the formulas.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from .._data.arrays import Array
from .._layers.packing import aligned_zeros
from .line_search import Trial

BAND = 16  # rows of the triangle that are stored with one length
FEWEST_PAIRS, MOST_PAIRS = 5, 50


def dot(a: Array, b: Array) -> float:
    """Not by BLAS, whose sums depend on its threads, and whose threads would spin on the kernels' cores."""
    return float(np.einsum("i,i", a, b))


def _bands(triangle: Array, size: int) -> list[Array]:
    ends = np.cumsum([BAND * stop for stop in range(BAND, size + 1, BAND)])
    return [band.reshape(BAND, -1) for band in np.split(triangle, ends[:-1])]


def update_and_multiply(triangle: Array, scale: float, factors: Array, vector: Array) -> Array:
    """Let H become ``scale * H + factors[:2].T @ factors[2:]``, and return ``H @ vector``.

    H is T + T.T, where T is lower triangular and lies in `triangle` band by band.
    """
    product = np.zeros_like(vector)
    for band in _bands(triangle, len(vector)):
        stop = band.shape[1]
        rows, change = slice(stop - BAND, stop), factors[:2, stop - BAND : stop].T @ factors[2:, :stop]
        change[:, rows] *= np.tri(BAND) - np.eye(BAND) / 2
        band *= scale
        band += change
        product[rows] += band @ vector[:stop]
        product[:stop] += vector[rows] @ band
    return product


def two_loop(pairs: Array, curvatures: Array, order: Array, scale: float, vector: Array) -> Array:
    """The vector times `scale`, after BFGS's update by each (step, change of the gradient) in `order`."""
    product, weights = vector.copy(), {}
    for each in order[::-1]:
        weights[each] = dot(pairs[each, 0], product) / curvatures[each]
        product -= weights[each] * pairs[each, 1]
    product *= scale
    for each in order:
        product += (weights[each] - dot(pairs[each, 1], product) / curvatures[each]) * pairs[each, 0]
    return product


class Products(NamedTuple):
    """An engine's way to compute the two functions above."""

    update_and_multiply: Callable[[Array, float, Array, Array], Array] = update_and_multiply
    two_loop: Callable[[Array, Array, Array, float, Array], Array] = two_loop


class InverseHessian(Protocol):
    arrays: dict[str, Array]

    def start(self, scale: float) -> None:
        """Become so many times the identity."""

    def direction(self, gradient: Array) -> Array:
        """Minus its product with the gradient."""

    def learn(self, before: Trial, after: Trial, direction: Array) -> Array:
        """Take in a step along the last direction, over which the slope has risen, and return the next."""

    @property
    def first_length(self) -> float:
        """To try along a direction."""


def _self_scaled_broyden(best_length: float, stretch: float, size: int) -> tuple[float, float]:
    """The factor on the old matrix, and the place in Broyden's family, by Al-Baali's rule (1998).

    For a step s and a change y of the gradient, those two arguments are s'inv(H)s / s'y and y'Hy / s'y.
    """
    excess = best_length * stretch - 1
    if excess < 1e-10:  # s and Hy are parallel, and the whole family agrees
        return max(1, best_length), 1.0
    low = min(1, stretch * (1 - math.sqrt(excess / (1 + excess))))
    if not low > 0:
        return max(1, best_length), 1.0
    theta = max((low - 1) / excess, min(1 / low, (1 - best_length) / best_length))
    sigma = max(1 + theta * excess, low)
    bound, spread = min(1, 1 / best_length), sigma ** (-1 / max(size - 1, 1))
    tau = min(bound * spread, sigma) if theta <= 0 else bound * min(spread, 1 / theta)
    return 1 / tau, (1 - theta) / sigma


class Dense:
    """An update waits in `factors` for the next product, so that an iteration goes through the matrix once."""

    def __init__(self, size: int, products: Products, arrays: dict[str, Array]) -> None:
        self.size, self.products, self.arrays = size, products, arrays
        self.triangle, self.factors, self.numbers = arrays["triangle"], arrays["factors"], arrays["numbers"]
        self.padded = np.zeros(self.factors.shape[1])

    @staticmethod
    def shapes(size: int) -> dict[str, tuple[int, ...]]:
        """The numbers are the waiting update's scale, and the running mean of the best step length's logarithm."""
        padded = -(-size // BAND) * BAND
        return {"triangle": (padded * (padded + BAND) // 2,), "factors": (4, padded), "numbers": (2,)}

    def start(self, scale: float) -> None:
        self.triangle[:], self.factors[:], self.numbers[:] = 0, 0, (1, 0)
        rows = np.arange(self.size)  # the padding stays 0
        band, row = np.divmod(rows, BAND)
        self.triangle[BAND * (band + 1) * (BAND * band // 2 + row) + rows] = scale / 2

    def direction(self, gradient: Array) -> Array:
        np.negative(gradient, out=self.padded[: self.size])
        product = self.products.update_and_multiply(self.triangle, self.numbers[0], self.factors, self.padded)
        self.factors[:], self.numbers[0] = 0, 1
        return product[: self.size]

    def learn(self, before: Trial, after: Trial, direction: Array) -> Array:
        following, length = self.direction(after.gradient), after.length
        image = direction - following  # Hy
        curvature, norm = length * (after.slope - before.slope), dot(after.gradient - before.gradient, image)
        best_length = length * before.slope / (before.slope - after.slope)
        if not (norm > 0 and best_length > 0):
            return following
        scale, phi = _self_scaled_broyden(best_length, norm / curvature, self.size)
        across = -scale * phi / curvature
        step, change, of_step, of_change = self.factors[:, : self.size]
        step[:], change[:] = length * direction, image
        of_step[:] = (1 - across * norm) / curvature * step + across * image
        of_change[:] = across * step + scale * (phi - 1) / norm * image
        self.numbers[:] = scale, 0.9 * self.numbers[1] + 0.1 * math.log(best_length)
        return scale * following - dot(of_step, after.gradient) * step - dot(of_change, after.gradient) * image

    @property
    def first_length(self) -> float:
        """Self-scaling keeps H about twice too large, so a length of 1 would fail half the time."""
        return math.exp(self.numbers[1])


class Limited:
    """The last steps, in a ring."""

    first_length = 1.0

    def __init__(self, products: Products, arrays: dict[str, Array]) -> None:
        self.products, self.arrays = products, arrays
        self.pairs, self.curvatures, self.numbers = arrays["pairs"], arrays["curvatures"], arrays["numbers"]

    @staticmethod
    def shapes(size: int, max_bytes: float) -> dict[str, tuple[int, ...]]:
        """The numbers are the scale of the first matrix, and how many steps it has been given."""
        count = int(min(max(max_bytes / (16 * size), FEWEST_PAIRS), MOST_PAIRS))
        return {"pairs": (count, 2, size), "curvatures": (count,), "numbers": (2,)}

    def start(self, scale: float) -> None:
        self.numbers[:] = scale, 0

    def direction(self, gradient: Array) -> Array:
        room, given = len(self.pairs), int(self.numbers[1])
        order = np.arange(max(given - room, 0), given) % room
        return self.products.two_loop(self.pairs, self.curvatures, order, self.numbers[0], -gradient)

    def learn(self, before: Trial, after: Trial, direction: Array) -> Array:
        change, place = after.gradient - before.gradient, int(self.numbers[1]) % len(self.pairs)
        if (square := dot(change, change)) > 0:
            self.pairs[place, 0], self.pairs[place, 1] = after.length * direction, change
            self.curvatures[place] = after.length * (after.slope - before.slope)
            self.numbers[:] = self.curvatures[place] / square, self.numbers[1] + 1
        return self.direction(after.gradient)


def inverse_hessian(size: int, max_bytes: float, products: Products, stored: dict[str, Array]) -> InverseHessian:
    """In the form that fits. It works on those of the stored arrays that have the right shapes."""
    shapes = Dense.shapes(size)
    if not (is_dense := 8 * shapes["triangle"][0] <= max_bytes):
        shapes = Limited.shapes(size, max_bytes)
    arrays = {
        name: stored[name]
        if name in stored and stored[name].shape == shape and stored[name].dtype == np.float64
        else aligned_zeros(math.prod(shape), np.float64).reshape(shape)
        for name, shape in shapes.items()
    }
    return Dense(size, products, arrays) if is_dense else Limited(products, arrays)

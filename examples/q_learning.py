"""Q-learning with a replay memory and a target network, on a small maze: python -m examples.q_learning"""

import copy

import numpy as np

import mlp_fast as nn

MAZE = np.array([list(row) for row in ("....#.", ".##.#.", "..#...", "#.###.", "..#...", ".#..#G")])
MOVES = np.array([(-1, 0), (1, 0), (0, -1), (0, 1)])
OPEN_CELLS = np.flatnonzero(MAZE == ".")
STEPS, BATCH, DISCOUNT, SYNC_EVERY, PATIENCE = 8000, 64, 0.9, 100, 30


def move(cell: int, action: int) -> tuple[int, bool]:
    """The next cell, and whether it is the goal."""
    row, column = np.clip(MOVES[action] + divmod(cell, len(MAZE)), 0, len(MAZE) - 1)
    return (cell if MAZE[row, column] == "#" else row * len(MAZE) + column), MAZE[row, column] == "G"


def learn(net: nn.Network, target: nn.Network, transitions: np.ndarray) -> None:
    cells, actions, following, done = np.hsplit(transitions, 4)
    returns = np.where(done, 1, DISCOUNT * target.forward(following).max(axis=1, keepdims=True))
    taken = actions == np.arange(len(MOVES))  # the other actions' values get no weight
    net.step(cells, returns * taken, sample_weight=taken)


def path_length(net: nn.Network, cell: int = 0) -> int | None:
    """How many greedy moves reach the goal."""
    for count in range(1, PATIENCE):
        cell, done = move(cell, net.forward([[cell]]).argmax())
        if done:
            return count
    return None


def main() -> nn.Network:
    rng, memory = np.random.default_rng(0), np.zeros((STEPS, 4), np.int64)
    layers = [nn.Embedding(MAZE.size, 16), nn.Dense(16, 32), nn.ReLU(), nn.Dense(32, len(MOVES))]
    net = nn.Network(layers, "huber", seed=0)
    target, cell = copy.deepcopy(net), 0
    for step in range(STEPS):
        explores = rng.random() < max(0.3, 1 - 2 * step / STEPS)
        action = rng.integers(len(MOVES)) if explores else net.forward([[cell]]).argmax()
        following, done = move(cell, action)
        memory[step] = cell, action, following, done
        cell = rng.choice(OPEN_CELLS) if done or step % PATIENCE == 0 else following
        learn(net, target, memory[rng.integers(step + 1, size=BATCH)])
        if step % SYNC_EVERY == 0:
            target.set_parameters(net.get_parameters())
    return net


if __name__ == "__main__":
    print(f"The greedy path from the corner takes {path_length(main())} moves; the shortest takes 10.")

"""Train on the handwritten digits that ship with scikit-learn (E. Alpaydin and C. Kaynak, UCI)."""

import time
from types import ModuleType

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import mlp_fast
import mlp_fast.reference


def train(nn: ModuleType) -> float:
    x, y = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(x / 16, y, random_state=0)
    net = nn.Network.from_sizes([64, 64, 10], loss="cross_entropy", dropout=0.1, seed=0)
    start = time.perf_counter()
    net.fit(x, y, optimizer=nn.Adam(3e-3), epochs=100, batch_size=32, progress=False)
    seconds = time.perf_counter() - start
    print(f"{nn.__name__:18}  test accuracy {(net.predict(x_test) == y_test).mean():.3f}  in {seconds:.3f} s")
    return seconds


if __name__ == "__main__":
    print(f"Speed-up over the reference: {train(mlp_fast.reference) / train(mlp_fast):.1f}x")

"""Train on Fashion-MNIST (H. Xiao, K. Rasul and R. Vollgraf, Zalando Research).

python -m examples.fashion_mnist FOLDER

FOLDER holds the four .gz files, as Debian's package dataset-fashion-mnist installs them.
"""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np

import mlp_fast as nn

SIZES, BATCH, EPOCHS = (784, 256, 128, 10), 128, 20


def read(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, from 0 to 1, and the labels of the part "train" or "t10k"."""
    images = gzip.decompress((folder / f"{part}-images-idx3-ubyte.gz").read_bytes())
    labels = gzip.decompress((folder / f"{part}-labels-idx1-ubyte.gz").read_bytes())
    pixels = np.frombuffer(images, np.uint8, offset=16).reshape(-1, 784)
    return pixels / np.float32(255), np.frombuffer(labels, np.uint8, offset=8).astype(np.int64)


def main(folder: Path) -> None:
    (x, y), (x_test, y_test) = read(folder, "train"), read(folder, "t10k")
    net = nn.Network.from_sizes(SIZES, loss="cross_entropy", seed=0)
    start = time.perf_counter()
    net.fit(x, y, optimizer=nn.Adam(), epochs=EPOCHS, batch_size=BATCH)
    seconds = time.perf_counter() - start
    print(f"Test accuracy {(net.predict(x_test) == y_test).mean():.4f} after {EPOCHS} epochs in {seconds:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)

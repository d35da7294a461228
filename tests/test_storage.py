import copy
import json
import os
import pickle
import stat
import struct

import numpy as np
import pytest
from helpers import BOTH, LAYERS, ROOT, around, assert_close, blobs, classifier, inputs_for, run_python
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import mlp_fast
from mlp_fast._storage import archive

pytestmark = pytest.mark.filterwarnings("ignore::mlp_fast.FitWarning")

X, Y = blobs()
FIXTURES = ROOT / "tests" / "fixtures"
FIXTURE = FIXTURES / "format-1.safetensors"


def through_a_file(net, folder):
    net.save(folder / "model")
    return type(net).load(folder / "model")


COPIES = {
    "file": through_a_file,
    "pickle": lambda net, folder: pickle.loads(pickle.dumps(net)),
    "deepcopy": lambda net, folder: copy.deepcopy(net),
    "copy": lambda net, folder: copy.copy(net),
}


def varied(nn, norm, dtype="float32"):
    layers = [nn.Dense(5, 7), getattr(nn, norm)(7, epsilon=0.01), nn.LeakyReLU(0.2), nn.Dropout(0.2), nn.Dense(7, 3)]
    layers[0].frozen = True
    return nn.Network(layers, nn.CrossEntropy(0.1), dtype=dtype, seed=4)


@pytest.mark.parametrize("route", COPIES)
@pytest.mark.parametrize("norm", ["LayerNorm", "BatchNorm"])
def test_three_epochs_a_copy_and_two_equal_five(nn, dtype, route, norm, tmp_path):
    whole, first = varied(nn, norm, dtype), varied(nn, norm, dtype)
    optimizer = nn.AdamW(nn.ReduceOnPlateau(0.05, 0.5, patience=1, min_delta=0.2), clip_norm=1)
    options = {"batch_size": 32, "validation": 0.2}
    whole.fit(X, Y, optimizer=optimizer, epochs=5, **options)
    first.fit(X, Y, optimizer=optimizer, epochs=3, **options)
    second = COPIES[route](first, tmp_path)
    assert repr(second) == repr(first)
    for net in (second, first):
        net.fit(X, Y, epochs=2, **options)
        np.testing.assert_array_equal(net.get_parameters(), whole.get_parameters())
        np.testing.assert_array_equal(net.forward(X), whole.forward(X))
    second.layers[-1].weight[:] = 0
    assert np.ptp(second.forward(X), axis=0).max() == 0


@pytest.mark.parametrize("route", COPIES)
@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_trains_on_after_a_copy(nn, route, name, tmp_path):
    net, x = around(nn, name), inputs_for(name, X)
    net.fit(x, Y, epochs=1)
    twin = COPIES[route](net, tmp_path)
    assert twin.fit(x, Y, epochs=2) == net.fit(x, Y, epochs=2)
    np.testing.assert_array_equal(twin.forward(x), net.forward(x))


@pytest.mark.parametrize(("writer", "reader"), [BOTH, BOTH[::-1]])
def test_either_namespace_loads_the_others_files(writer, reader, tmp_path):
    net = varied(writer, "LayerNorm")
    net.save(tmp_path / "model")
    loaded = reader.Network.load(str(tmp_path / "model"))
    assert type(loaded.layers[0]) is reader.Dense
    assert_close(loaded.fit(X, Y, epochs=2).loss, net.fit(X, Y, epochs=2).loss, "float32")


def test_no_thread_count_is_saved(nn, tmp_path):
    net = classifier(nn, n_threads=3)
    assert [COPIES[route](net, tmp_path).n_threads for route in ("file", "pickle", "deepcopy")] == [None, None, 3]


def test_a_lone_layer_can_be_copied(nn):
    layer = nn.Dense(5, 2, seed=0)
    layer.forward(X, training=True)
    for twin in (pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer)):
        twin.weight *= 2
        np.testing.assert_array_equal(twin.forward(X), 2 * layer.forward(X))


def test_a_network_of_format_1_trains_on_as_it_would_have(nn):
    expected = json.loads((FIXTURES / "format-1.json").read_text())
    net = nn.Network.load(FIXTURE)
    assert_close(net.forward(expected["x"]), expected["scores"], "float32")
    assert_close(
        net.fit(expected["x"], expected["y"], epochs=3, batch_size=4).loss, expected["next_losses"], "float32", 10
    )


def test_the_file_is_plain_safetensors(tmp_path):
    net = classifier(mlp_fast)
    net.save(tmp_path / "model")
    np.testing.assert_array_equal(load_file(tmp_path / "model")["layers.2.weight"], net.layers[2].weight)


def assert_refused(path, content, message="damaged"):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        mlp_fast.Network.load(path)


@settings(max_examples=400)
@given(data=st.data())
def test_any_flipped_bit_or_truncation_is_refused(tmp_path, data):
    content = bytearray(FIXTURE.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    assert_refused(tmp_path / "short", content[:place])
    content[place] ^= 1 << data.draw(st.integers(0, 7))
    assert_refused(tmp_path / "flipped", content)


def test_absurd_sizes_in_the_header_are_refused(tmp_path):
    header = json.dumps({"a": {"dtype": "F32", "shape": [10**12], "data_offsets": [0, 4 * 10**12]}}).encode()
    assert_refused(tmp_path / "model", struct.pack("<Q", len(header)) + header)
    assert_refused(tmp_path / "model", struct.pack("<Q", 2**60) + header)


def test_other_files_and_newer_formats_are_refused(tmp_path):
    assert_refused(tmp_path / "pickle", pickle.dumps(classifier(mlp_fast)), "not an mlp_fast model")
    for metadata, message in [(None, "not an mlp_fast model"), ({"mlp_fast_format": "99"}, "version 99.*newer")]:
        save_file({"a": X}, tmp_path / "other", metadata)
        with pytest.raises(ValueError, match=message):
            mlp_fast.Network.load(tmp_path / "other")
    with pytest.raises(FileNotFoundError):
        mlp_fast.Network.load(tmp_path / "absent")


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model["layers"][0]["settings"].update(inputs=10**7, outputs=10**7),
        lambda model: model["layers"][1]["settings"].update(width=10**13),
        lambda model: model["layers"][0].update(type="eval"),
        lambda model: model["layers"][0].update(type="Adam"),
        lambda model: model["layers"].pop(0),
        lambda model: model["training"].update(count=-1),
        lambda model: model.update(dtype="object"),
        lambda model: model.pop("loss"),
    ],
)
def test_a_false_description_with_a_true_checksum_is_refused(tmp_path, edit):
    _, text, tensors = archive.read(FIXTURE)
    description = json.loads(text)
    edit(description)
    archive.write(tmp_path / "model", description, tensors)
    with pytest.raises(ValueError, match="does not describe a valid network"):
        mlp_fast.Network.load(tmp_path / "model")


@pytest.mark.parametrize("killed", [False, True], ids=["disk-full", "killed"])
def test_a_failed_save_leaves_the_earlier_file_whole(tmp_path, killed):
    path = tmp_path / "model"
    classifier(mlp_fast).save(path)
    before = path.read_bytes()
    run_python(f"""
        import os, resource, signal, mlp_fast as nn, mlp_fast._storage.archive, safetensors.numpy
        net = nn.Network.from_sizes([300, 300])
        if {killed}:
            os.fsync = lambda _: os._exit(0)
        else:
            resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        try:
            net.save({str(path)!r})
        except OSError:
            raise SystemExit(0)
        raise SystemExit("the save went through")
    """)
    assert path.read_bytes() == before
    assert killed or list(tmp_path.iterdir()) == [path]


def test_saving_again_keeps_permissions_and_links(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    classifier(mlp_fast).save(link)
    assert link.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o600
    assert mlp_fast.Network.load(real).n_parameters == 111


def test_only_a_writable_regular_file_is_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    (locked := tmp_path / "locked").write_text("keep")
    locked.chmod(0o444)
    for path, error in [(pipe, OSError), (locked, PermissionError), (tmp_path, IsADirectoryError)]:
        with pytest.raises(error, match=path.name):
            classifier(mlp_fast).save(path)
    assert (pipe.is_fifo(), locked.read_text(), len(list(tmp_path.iterdir()))) == (True, "keep", 2)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_saving_again_keeps_the_owner_and_moves_the_time(tmp_path):
    (path := tmp_path / "model").touch()
    os.chown(path, 1234, 4321)
    os.utime(path, (1, 1))
    classifier(mlp_fast).save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 4321)
    assert path.stat().st_mtime > 1


def test_the_file_and_then_its_folder_are_synced(tmp_path, monkeypatch):
    synced, path = [], tmp_path / "model"
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((stat.S_ISDIR(os.fstat(file).st_mode), path.exists())))
    classifier(mlp_fast).save(path)
    assert synced == [(False, False), (True, True)]

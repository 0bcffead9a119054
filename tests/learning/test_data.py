import functools
import gzip
import hashlib
import http.server
import struct
import threading

import numpy as np
import pytest

from learning import download
from learning.data import load_data
from learning.errors import InputError

IMAGES = np.random.default_rng(0).integers(256, size=(6, 3, 8, 9), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 2, 1, 0])


def npz(folder, x=IMAGES, y=LABELS, **more):
    np.savez(folder / "data.npz", **{"x_train": x, "y_train": y, "x_test": x[:3], "y_test": y[:3]} | more)
    return str(folder / "data.npz")


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()


IDX_FILES = {
    "train-images-idx3-ubyte": idx(IMAGES[:, 0]),
    "train-labels-idx1-ubyte": idx(LABELS),
    "t10k-images-idx3-ubyte": idx(IMAGES[:3, 0]),
    "t10k-labels-idx1-ubyte": idx(LABELS[:3]),
}


def write_idx(folder, rename=str, pack=bytes):
    for name, data in IDX_FILES.items():
        (folder / rename(name)).parent.mkdir(parents=True, exist_ok=True)
        (folder / rename(name)).write_bytes(pack(data))


@pytest.mark.parametrize(
    "x",
    [
        IMAGES,
        IMAGES.transpose(0, 2, 3, 1),
        IMAGES / 255,
        IMAGES.astype(float),
        IMAGES.astype(">i4"),
        np.asfortranarray(IMAGES),
    ],
)
def test_images_reach_the_model_as_nchw_in_0_to_1(tmp_path, x):
    batch, _ = load_data(npz(tmp_path, x)).train.batch(slice(None))
    np.testing.assert_allclose(batch, IMAGES / 255, atol=1e-6)


@pytest.mark.parametrize(
    "y", [LABELS[:, None], LABELS.astype("f4"), np.eye(3)[LABELS], np.array(["bus", "car", "van"])[LABELS]]
)
def test_labels_in_any_usual_form_are_class_numbers(tmp_path, y):
    data = load_data(npz(tmp_path, y=y))
    assert (data.train.y.tolist(), data.outputs) == (LABELS.tolist(), 3)


def test_flattened_images_are_scaled_in_any_type(tmp_path):
    flat = IMAGES.reshape(6, -1)
    np.testing.assert_allclose(
        load_data(npz(tmp_path, flat.astype(int))).train.batch(slice(None))[0], flat / 255, atol=1e-6
    )


def test_features_are_not_rescaled(tmp_path):
    features = np.arange(12).reshape(6, 2)
    assert load_data(npz(tmp_path, features)).train.batch(slice(None))[0].tolist() == features.tolist()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"y": LABELS - 1}, "label -1 is not a class number"),
        ({"y": LABELS / 2}, "label 0.5 is not a class number"),
        ({"y": LABELS * 0}, "same label"),
        ({"y_train": LABELS[:5]}, "x_train has 6 records"),
        ({"x": np.where(IMAGES > 250, np.nan, 0.5)}, "NaN"),
        ({"x": IMAGES / 50 - 2}, "pixels run from"),
        ({"x_test": IMAGES[:3] / 255}, "Scale both alike"),
        ({"x_test": IMAGES[:3, :, :4]}, "test ones"),
        ({"y": np.array([{}] * 6)}, "cannot be read"),
    ],
)
def test_a_bad_npz_is_refused_with_the_cause(tmp_path, arrays, message):
    with pytest.raises(InputError, match=message):
        load_data(npz(tmp_path, **arrays))


def test_missing_keys_are_named(tmp_path):
    np.savez(tmp_path / "data.npz", X_train=IMAGES, labels=LABELS)
    with pytest.raises(InputError, match="lacks y_train, x_test, y_test. It holds X_train, labels"):
        load_data(str(tmp_path / "data.npz"))


@pytest.mark.parametrize(
    ("rename", "pack"),
    [
        (str, bytes),
        ("{}.gz".format, gzip.compress),
        ("{}.gz".format, bytes),
        (lambda name: name.replace("-idx", ".idx"), bytes),
        ("MNIST/raw/{}".format, bytes),
        ("{0}/{0}".format, bytes),
        (lambda name: f"emnist-digits-{name.replace('t10k', 'test')}", bytes),
    ],
)
def test_idx_folders_as_people_have_them(tmp_path, rename, pack):
    write_idx(tmp_path, rename, pack)
    data = load_data(str(tmp_path))
    assert np.array_equal(data.train.x, IMAGES[:, :1])
    assert data.test.y.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "pack",
    [lambda data: data[:-1], lambda data: gzip.compress(data)[:-9], lambda _: b"", lambda _: b"<html>"],
)
def test_a_damaged_idx_file_is_named(tmp_path, pack):
    write_idx(tmp_path, pack=pack)
    with pytest.raises(InputError, match="train-images-idx3-ubyte is"):
        load_data(str(tmp_path))


def test_a_folder_with_two_data_sets_is_not_guessed_at(tmp_path):
    write_idx(tmp_path, "MNIST/raw/{}".format)
    write_idx(tmp_path, "FashionMNIST/raw/{}".format)
    with pytest.raises(InputError, match="several data sets"):
        load_data(str(tmp_path))


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A local server of `tmp_path/served`. Gives the list of paths that it was asked for."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "served")
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("ROADFED_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("ROADFED_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield asked
        server.shutdown()


def test_a_named_data_set_is_downloaded_once_and_again_if_damaged(tmp_path, mirror, monkeypatch):
    write_idx(tmp_path / "served", "mnist/{}.gz".format, gzip.compress)
    monkeypatch.setitem(
        download.CHECKSUMS, "mnist", {n: hashlib.sha256(d).hexdigest() for n, d in IDX_FILES.items()}
    )
    load_data("mnist"), load_data("mnist")
    assert len(mirror) == 4
    (tmp_path / "cache/mnist/train-labels-idx1-ubyte").write_bytes(idx(LABELS[::-1] * 2))
    assert load_data("mnist").train.y.tolist() == LABELS.tolist()
    assert mirror[4:] == ["/mnist/train-labels-idx1-ubyte.gz"]


def test_a_download_with_the_wrong_checksum_is_not_kept(tmp_path, mirror):
    write_idx(tmp_path / "served", "mnist/{}.gz".format, gzip.compress)
    with pytest.raises(InputError, match="does not match"):
        load_data("mnist")
    assert not list((tmp_path / "cache/mnist").iterdir())


def test_a_failed_download_says_what_to_do(mirror):
    with pytest.raises(InputError, match=r"(?s)404.*ROADFED_MIRROR"):
        load_data("fashion-mnist")


def test_real_mnist_passes_its_checksums_and_begins_with_the_sample(tmp_path, mirror, shared):
    (tmp_path / "served").symlink_to(shared / "data")
    full, sample = load_data("mnist"), load_data("mnist-sample")
    assert (len(full.train), len(full.test)) == (60_000, 10_000)
    assert np.array_equal(full.train.x[:5500], sample.train.x)
    assert np.array_equal(full.test.y[:1000], sample.test.y)


def test_gtsrb_loads(shared):
    data = load_data(str(shared / "data/gtsrb/gtsrb32.npz"))
    assert (len(data.train), data.input_shape, data.outputs) == (7119, (3, 32, 32), 43)

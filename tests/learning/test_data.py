import functools
import gzip
import hashlib
import http.server
import io
import struct
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest

from learning import download
from learning.data import data_for, load_data, read_inputs, read_own
from learning.errors import InputError
from learning.partition import deal
from learning.settings import DataSettings
from roadfed import Scenario, run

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
        ({"y": LABELS / 2}, "For regression, save the records as a CSV table"),
        ({"y": np.eye(3)[LABELS] + np.eye(3)[LABELS - 1]}, "Multi-label data is not supported"),
        ({"x_val": IMAGES}, "lacks y_val"),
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
    np.savez(tmp_path / "data.npz", X_train=IMAGES, tags=LABELS)
    with pytest.raises(InputError, match="lacks y_train. It holds X_train, tags"):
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
    [
        lambda data: data[:-1],
        lambda data: gzip.compress(data, mtime=0)[:-9],
        lambda _: b"",
        lambda _: b"<html>",
    ],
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


def test_real_fashion_mnist_passes_its_checksums(tmp_path, mirror):
    debian = Path("/usr/share/datasets/fashion-mnist")
    if not debian.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    (tmp_path / "served").symlink_to(debian.parent)
    data = load_data("fashion-mnist")
    assert data.input_shape == (1, 28, 28)
    assert (np.bincount(data.train.y).tolist(), np.bincount(data.test.y).tolist()) == (
        [6000] * 10,
        [1000] * 10,
    )


def test_without_a_test_part_every_fifth_record_of_each_class_is_one(tmp_path):
    y = np.array([0, 1] * 4 + [0] * 9 + [2, 2])
    np.savez(tmp_path / "data.npz", x=np.arange(19.0)[:, None], y=y)
    data = load_data(str(tmp_path / "data.npz"))
    assert (data.test.x.ravel().tolist(), data.test.y.tolist()) == ([4, 5, 11, 16], [0, 1, 0, 0])
    assert sorted([*data.train.x.ravel(), *data.test.x.ravel()]) == list(range(19))


@pytest.mark.parametrize(
    ("more", "message"), [({}, "no class has the 3 records"), ({"testX": IMAGES}, "lacks x_test, y_test")]
)
def test_a_split_is_not_made_where_it_would_mislead(tmp_path, more, message):
    np.savez(tmp_path / "data.npz", x_train=IMAGES, y_train=LABELS, **more)
    with pytest.raises(InputError, match=message):
        load_data(str(tmp_path / "data.npz"))


def medmnist(folder, shape=(28, 28, 3)):
    """Sorted by class. A record's first value is its number: 0..59 train, 60..79 validate, 80..89 test."""
    x, arrays = np.random.default_rng(0).integers(256, size=(90, *shape), dtype=np.uint8), {}
    x.reshape(90, -1)[:, 0] = np.arange(90)
    for part, own in zip(("train", "val", "test"), np.split(x, [60, 80]), strict=True):
        arrays[f"{part}_images"] = own
        arrays[f"{part}_labels"] = (np.arange(len(own)) >= len(own) / 2).astype(np.uint8)[:, None]
    np.savez_compressed(folder / "med.npz", **arrays)
    return str(folder / "med.npz")


@pytest.mark.parametrize(
    ("validation", "of_its_own", "borrowed"), [(None, 20, 0), (5, 5, 0), (0, 0, 0), (26, 20, 6)]
)
def test_medmnists_validation_part_is_the_clouds_and_never_a_vehicles(
    tmp_path, validation, of_its_own, borrowed
):
    settings = DataSettings(source=medmnist(tmp_path), validation=validation)
    data = data_for(settings, 1, False)
    cloud, (shard,) = deal(data, 1, settings, seed=1)
    number = data.train.x[:, 0, 0, 0]
    assert ((number[cloud] >= 60).sum(), (number[cloud] < 60).sum()) == (of_its_own, borrowed)
    assert sorted(number[shard]) == sorted(set(range(60)) - set(number[cloud].tolist()))
    assert (data.input_shape, data.test.x[:, 0, 0, 0].tolist()) == ((3, 28, 28), list(range(80, 90)))
    assert np.array_equal(data.train.y, np.where(number < 60, number >= 30, number >= 70))


def test_the_first_validation_records_are_of_every_class_though_the_part_is_sorted(tmp_path):
    data = load_data(medmnist(tmp_path))
    assert set(data.train.y[data.validation[:8]]) == {0, 1}


def test_a_run_on_medmnist_volumes_repeats_from_its_folder(tmp_path):
    settings = {"data.source": medmnist(tmp_path, (6, 6, 6)), "model.name": "mlp", "training.rounds": 1}
    first = run(Scenario.load("parked", settings), tmp_path / "run")
    again = Scenario.load(tmp_path / "run/scenario.toml")
    assert (list(first.summary["input_shape"]), again.data.validation) == ([1, 6, 6, 6], 20)
    assert run(again).summary["model_sha256"] == first.summary["model_sha256"]


def test_medmnists_keys_serve_a_holder_and_a_prediction(tmp_path):
    path = Path(medmnist(tmp_path))
    assert read_own(path, (3, 28, 28), 2).x[:, 0, 0, 0].tolist() == list(range(60))
    np.testing.assert_allclose(read_inputs(path, (3, 28, 28))[:, 0, 0, 0] * 255, range(80, 90), atol=1e-4)


def test_regression_on_arrays_is_refused_though_their_targets_would_pass_for_classes(tmp_path):
    with pytest.raises(InputError, match="needs a CSV table"):
        data_for(DataSettings(source=npz(tmp_path), task="regression"), 1, False)


def cifar_batches():
    """Two records a batch. Record n is black, but for 100 + n in green at row 1, column 2."""
    names, batches = [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"], {}
    for place, name in enumerate(names):
        batches[name] = b"".join(
            bytes([n % 10]) + bytes(1024 + 32 + 2) + bytes([100 + n]) + bytes(2048 - 35)
            for n in (2 * place, 2 * place + 1)
        )
    return batches


def cifar_archive(batches):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, data in sorted({**batches, "readme.html": b"<p>"}.items(), reverse=True):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def write_batches(folder, batches):
    (folder / "cifar-10-batches-bin").mkdir()
    for name, data in batches.items():
        (folder / "cifar-10-batches-bin" / name).write_bytes(data)


def assert_is_the_cifar_sample(data):
    assert (data.input_shape, data.train.y.tolist(), data.test.y.tolist()) == (
        (3, 32, 32),
        [*range(10)],
        [0, 1],
    )
    assert data.train.x[:, 1, 1, 2].tolist() == data.train.x.sum((1, 2, 3)).tolist() == [*range(100, 110)]


def test_cifar10_is_downloaded_once_and_only_kept_with_the_right_checksum(tmp_path, mirror, monkeypatch):
    archive, served = cifar_archive(cifar_batches()), tmp_path / "served/cifar10/cifar-10-binary.tar.gz"
    served.parent.mkdir(parents=True)
    served.write_bytes(archive)
    with pytest.raises(InputError, match="does not match"):
        load_data("cifar10")
    assert not list((tmp_path / "cache/cifar10").iterdir())
    monkeypatch.setitem(download.CHECKSUMS["cifar10"], served.name, hashlib.sha256(archive).hexdigest())
    for _ in range(2):
        assert_is_the_cifar_sample(data_for(DataSettings(source="CIFAR10"), 1, False))
    assert mirror == ["/cifar10/cifar-10-binary.tar.gz"] * 2


@pytest.mark.parametrize("source", [".", "cifar-10-batches-bin", "cifar.TGZ"])
def test_cifar10_is_read_from_its_folder_the_one_above_or_its_archive(tmp_path, source):
    write_batches(tmp_path, cifar_batches())
    (tmp_path / "cifar.TGZ").write_bytes(cifar_archive(cifar_batches()))
    assert_is_the_cifar_sample(load_data(str(tmp_path / source)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: b | {"data_batch_3.bin": b["data_batch_3.bin"][:-1]}, "data_batch_3.bin is damaged"),
        (lambda b: b | {"test_batch.bin": b"\x0a" + bytes(3072)}, "test_batch.bin is damaged"),
        (lambda b: dict(list(b.items())[:-1]), "lacks test_batch.bin"),
        (lambda b: {name.removesuffix(".bin"): data for name, data in b.items()}, "pickles"),
    ],
)
def test_bad_cifar10_batches_are_named(tmp_path, change, message):
    write_batches(tmp_path, change(cifar_batches()))
    (tmp_path / "cifar.tar.gz").write_bytes(cifar_archive(change(cifar_batches())))
    for source in (tmp_path, tmp_path / "cifar.tar.gz"):
        with pytest.raises(InputError, match=message):
            load_data(str(source))


@pytest.mark.parametrize("harm", [lambda b: b[:-40], lambda b: b[:-8] + bytes(8), lambda _: b"<html>"])
def test_a_damaged_archive_is_named(tmp_path, harm):
    (tmp_path / "cifar.tar.gz").write_bytes(harm(cifar_archive(cifar_batches())))
    with pytest.raises(InputError, match="cifar.tar.gz is damaged"):
        load_data(str(tmp_path / "cifar.tar.gz"))


def test_a_folder_with_mnist_and_cifar10_is_not_guessed_at(tmp_path):
    write_idx(tmp_path, "MNIST/raw/{}".format)
    write_batches(tmp_path, cifar_batches())
    with pytest.raises(InputError, match="several data sets"):
        load_data(str(tmp_path))


def test_reading_arrays_imports_no_reader_of_images_or_tables_and_no_downloader():
    code = "import sys, learning.data as d; d.load_data('mnist-sample'); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert {"PIL", "pandas", "pooch", "numpy"} & set(done.stdout.split()) == {"numpy"}

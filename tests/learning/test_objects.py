import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, Subset, TensorDataset

from learning.data import data_for, load_data
from learning.errors import InputError
from learning.settings import DataSettings
from roadfed import Scenario, run

X = np.random.default_rng(0).integers(256, size=(30, 8, 9, 3), dtype=np.uint8)
Y = np.arange(30) % 3
TRAIN, TEST = (X[:20], Y[:20]), (X[20:], Y[20:])
KEYS = ("x_train", "y_train", "x_test", "y_test")


class Mine(Dataset):
    def __init__(self, x, y, transform=lambda record: record):
        self.x, self.y, self.transform = x, y, transform

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        return self.transform(self.x[row]), self.y[row]


class Stream(IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)

    def __len__(self):
        return len(Y)


def to_tensor(image):
    return torch.from_numpy(image).permute(2, 0, 1) / 255


def tensors(*arrays):
    return TensorDataset(*map(torch.from_numpy, arrays))


def given(value, **settings):
    return data_for(DataSettings(source=value).model_copy(update=settings), 1, False)


def assert_equals_its_npz(data, folder, **arrays):
    np.savez(folder / "same.npz", **arrays)
    saved = load_data(str(folder / "same.npz"))
    assert data.outputs == saved.outputs
    assert np.array_equal(data.validation, saved.validation)
    for got, wanted in ((data.train, saved.train), (data.test, saved.test)):
        np.testing.assert_array_equal(got.x, wanted.x, strict=True)
        np.testing.assert_array_equal(got.y, wanted.y, strict=True)


@pytest.mark.parametrize(
    "value",
    [
        (TRAIN, TEST),
        [list(TRAIN), list(TEST)],
        (*TRAIN, *TEST),
        dict(zip(KEYS, (*TRAIN, *TEST), strict=True)),
        {"Train": TRAIN, "test": Mine(*TEST)},
        tuple(array.tolist() for array in (*TRAIN, *TEST)),
        tuple(map(torch.from_numpy, (*TRAIN, *TEST))),
        tuple(list(torch.from_numpy(array)) for array in (*TRAIN, *TEST)),
        (tensors(*TRAIN), tensors(*TEST)),
        (Subset(tensors(X, Y), range(20)), Subset(Mine(X, Y[:, None]), range(20, 30))),
        (Mine(*TRAIN, Image.fromarray), Mine(*TEST, Image.fromarray)),
        (([Image.fromarray(image) for image in X[:20]], pd.Series(Y[:20])), TEST),
    ],
)
def test_two_parts_in_any_form_equal_their_npz(tmp_path, value):
    assert_equals_its_npz(given(value), tmp_path, **dict(zip(KEYS, (*TRAIN, *TEST), strict=True)))


@pytest.mark.parametrize("value", [(X, Y), [X, list(Y)], {"x": X, "y": Y}, Mine(X, Y), tensors(X, Y)])
def test_one_part_is_split_as_its_npz_is(tmp_path, value):
    data = given(value)
    assert np.array_equal(data.test.x, X[[6, 7, 8, 21, 22, 23]].transpose(0, 3, 1, 2))
    assert_equals_its_npz(data, tmp_path, x_train=X, y_train=Y)


def test_a_dataset_of_float_tensors_and_class_names_equals_its_npz(tmp_path):
    names = np.array(["van", "bus", "car"])[Y]
    data = given(Mine(X, names.tolist(), lambda image: to_tensor(image).requires_grad_()))
    assert_equals_its_npz(data, tmp_path, x=X / np.float32(255), y=names)


def test_an_npz_is_read_while_it_is_open(tmp_path):
    arrays = {"train_images": X, "train_labels": Y, "val_images": X[:7], "val_labels": Y[:7]}
    arrays |= {"test_images": X[:4], "test_labels": Y[:4]}
    np.savez(tmp_path / "data.npz", **arrays)
    with np.load(tmp_path / "data.npz") as file:
        assert_equals_its_npz(given(file), tmp_path, **arrays)
    with pytest.raises(InputError, match="still open"):
        given(file)


@pytest.mark.parametrize("kind", [object, "string", "category"])
def test_a_data_frame_of_mixed_types_equals_its_npz(tmp_path, kind):
    frame = pd.DataFrame(
        {"speed": np.arange(30) / 2, "wet": Y == 1, "lane": pd.array(Y, "Int64")}, np.arange(30)[::-1]
    )
    names = np.array(["van", "bus", "car"])[Y]
    data = given((frame, pd.Series(names, dtype=kind)))
    assert_equals_its_npz(data, tmp_path, x=np.column_stack([np.arange(30) / 2, Y == 1, Y]), y=names)


def test_a_first_record_of_whole_numbers_does_not_round_the_rest():
    assert given(Mine([[1, 2]] + [[0.5, 2]] * 29, Y)).train.x[:2].tolist() == [[1, 2], [0.5, 2]]


def test_pil_images_of_mixed_sizes_and_modes_come_to_one_shape_in_both_parts():
    grey, colour = Image.new("L", (30, 20), 7), Image.new("RGB", (9, 9), (1, 2, 3))
    data = given((Mine([grey] * 3, Y[:3]), Mine([colour], Y[:1])), image_size=6)
    assert data.input_shape == (3, 6, 6)
    assert (data.train.x[0, :, 0, 0].tolist(), data.test.x[0, :, 0, 0].tolist()) == ([7, 7, 7], [1, 2, 3])


def test_a_random_transform_gives_the_same_records_each_time_and_leaves_the_generator_alone():
    dataset, before = Mine(X, Y, lambda image: to_tensor(image) * torch.rand(())), torch.get_rng_state()
    first = given(dataset)
    assert torch.equal(torch.get_rng_state(), before)
    torch.rand(1)
    assert np.array_equal(given(dataset).train.x, first.train.x)


def test_a_normalising_transform_is_refused_before_the_whole_dataset_is_read():
    read = []
    dataset = Mine(
        np.tile(X, (40, 1, 1, 1)), np.tile(Y, 40), lambda x: read.append(1) or 2 * to_tensor(x) - 1
    )
    with pytest.raises(InputError, match="pixels run from -1 to 1.* Normalize, into the model"):
        given(dataset)
    assert len(read) < 100


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (DataLoader(Mine(X, Y)), r"DataLoader. Pass its .dataset"),
        ((DataLoader(Mine(X, Y)), DataLoader(Mine(X, Y))), r"DataLoader. Pass its .dataset"),
        ((pair for pair in TRAIN), r"one generator. Pass \(x, y\)"),
        (Stream(), "one Stream. .* a Dataset with a length"),
        (X, "one ndarray. Pass"),
        (pd.DataFrame({"a": Y, "b": Y}), "one DataFrame. Pass"),
        ((X, Y, X), r"\(ndarray, ndarray, ndarray\). Pass"),
        ((X, None), r"\(ndarray, NoneType\). Pass"),
        ((X[:20], X[20:], Y[:20], Y[20:]), "order of train_test_split"),
        ({"data": X, "target": Y}, "lacks x_train, y_train. It holds data, target"),
        ((X, Y[:5]), "x_train has 30 records"),
        (([], []), "must hold a row of numbers"),
        (([[1, 2], [3]], [0, 1]), "differ in shape"),
        ((X, Y + 0.25), "For regression"),
        ((X, ["a", None] * 15), "none missing"),
        ((pd.DataFrame({"a": ["x"] * 30, "b": Y}), Y), "must hold a row of numbers"),
        (tensors(X), r"\(input, label\), not a tuple of 1"),
        (Subset(Mine(X, Y), []), "Subset has no records"),
        (Mine([*X[:4], X[4, :5]], Y[:5]), r"record 4 has shape \(5, 9, 3\)"),
        (Mine(X[:3], Y), "train record 3 raised IndexError"),
        (Mine(X, range(10**9)), "the limit is 4 GiB"),
    ],
)
def test_anything_else_is_refused_with_what_to_pass(value, message):
    with pytest.raises(InputError, match=f"^data.source.*{message}"):
        given(value)


def test_a_run_on_arrays_equals_the_run_on_their_file_and_leaves_them_as_they_were(tmp_path):
    x, y = np.ascontiguousarray(X.transpose(0, 3, 1, 2) / np.float32(255)), Y.copy()
    arrays = {"x_train": x, "y_train": y, "x_test": x[:9], "y_test": y[:9]}
    np.savez(tmp_path / "data.npz", **arrays)
    settings = {"model.name": "mlp", "training.rounds": 2, "attack.kind": "backdoor", "attack.share": 0.5}
    passed, saved = (
        run(Scenario.load("parked", settings | {"data.source": source})).summary["model_sha256"]
        for source in (arrays, tmp_path / "data.npz")
    )
    assert passed == saved
    with np.load(tmp_path / "data.npz") as before:
        assert all(np.array_equal(before[key], arrays[key]) and arrays[key].flags.writeable for key in KEYS)
    assert not given(arrays).train.x.flags.writeable

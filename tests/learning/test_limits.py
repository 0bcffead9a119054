"""A small file that asks for much is refused before it gets any."""

import gzip
import io
import struct
import tarfile
import tracemalloc
import zipfile
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image

from learning.data import data_for, load_data, read_inputs
from learning.documents import read_json, read_toml
from learning.errors import InputError
from learning.files import open_bytes, read_bytes
from learning.idx import read_idx
from learning.settings import DataSettings
from learning.tables import read_columns
from learning.text import open_text

MIB = 2**20


@pytest.fixture
def saved(tmp_path):
    def save(data, name="a"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def zeros():
    """1 GiB of them, in 1 MB."""
    return gzip.compress(bytes(4 * MIB)) * 256


@contextmanager
def refused(message, within=8 * MIB):
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < within
    finally:
        tracemalloc.stop()


def npy_header(shape):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return file.getvalue()


def test_a_gzip_bomb_is_refused_early(saved, zeros):
    count = 0
    with refused("unpacks to over 500 times its size"), open_bytes(saved(zeros)) as file:
        while file.read(MIB):
            count += 1
    assert count == 16


def test_a_limit_holds_for_the_unpacked_size_to_the_byte(saved):
    path = saved(gzip.compress(bytes(MIB)))
    with open_bytes(path, MIB) as file:
        assert file.read() == bytes(MIB)
    with refused("unpacks to more than the limit of 1 MiB"), open_bytes(path, MIB - 1) as file:
        file.read()


def test_a_large_file_is_refused_unread(tmp_path):
    with (path := tmp_path / "a.csv").open("wb") as file:
        file.truncate(256 * MIB + 1)
    for read, limit in (read_toml, 1), (read_json, 64), (lambda own: read_columns(own, []), 256):
        with refused(f"larger than the limit of {limit} MiB"):
            read(path)


def test_a_device_that_never_ends_is_refused(tmp_path):
    (path := tmp_path / "a").symlink_to("/dev/zero")
    with refused("larger than the limit of 2 MiB"):
        read_bytes(path, 2 * MIB)


def test_a_line_may_have_a_million_characters_and_no_more(saved):
    with open_text(saved("a\n\n" + "b" * MIB + "\nc")) as text:
        assert list(map(len, text.lines)) == [2, 1, MIB + 1, 1]
    path = saved("a\n" * 70_000 + "b" * (MIB + 1))
    with pytest.raises(InputError, match="line 70001 is longer than the limit"), open_text(path) as text:
        list(text.lines)


@pytest.mark.parametrize("depth", [32, 100_000])
@pytest.mark.parametrize(("read", "form"), [(read_json, '{{"a": {}}}'), (read_toml, "a = {}")])
def test_nesting_is_bounded(saved, read, form, depth):
    assert read(saved(form.format("[" * 31 + "]" * 31)))["a"]
    with pytest.raises(
        InputError, match="limit of 32 levels" if depth == 32 else "not whole JSON|not valid TOML"
    ):
        read(saved(form.format("[" * depth + "]" * depth)))


def test_a_row_may_be_longer_than_the_csv_modules_longest_cell(saved):
    names = [f"{'c' * 400}{n}" for n in range(400)]
    table = read_columns(saved(",".join(names) + "\n" + ",".join(map(str, range(400)))), names[-1:])
    assert table.numbers(*names).tolist() == [list(range(400))]


def test_short_rows_under_a_wide_header_count_as_cells(saved, monkeypatch):
    monkeypatch.setattr("learning.tables.MAX_CELLS", 10_000)
    head = ",".join(f"c{n}" for n in range(100)) + "\n"
    assert read_columns(saved(head + "1\n" * 100), []).cells.shape == (100, 100)
    with pytest.raises(InputError, match="limit of 10000 cells"):
        read_columns(saved(head + "1\n" * 101), [])
    with pytest.raises(InputError, match="line 1 has 20001 columns"):
        read_columns(saved("a," * 20_000 + "b\n1"), [])


def test_labels_that_would_fill_the_memory_as_inputs_are_refused(saved, monkeypatch):
    monkeypatch.setattr("learning.parts.MAX_BYTES", 1000)
    path = saved("road,y\n" + "".join(f"{'abc'[n % 3]},{n}\n" for n in range(100)), "a.csv")
    with pytest.raises(InputError, match="100 records of 12 bytes .* data.features"):
        data_for(DataSettings(source=str(path), target="y"), 1, False)


@pytest.mark.parametrize(
    ("shape", "message"),
    [((2**20, 2**20), "limit is 16 GiB"), ((0, 2**62), "limit is 16 GiB"), ((2**28, 4), "promises|neither")],
)
def test_an_arrays_header_gets_no_memory_on_its_word(saved, tmp_path, shape, message):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for key in "xy":
            archive.writestr(f"{key}.npy", npy_header(shape))
    with refused(message):
        load_data(str(tmp_path / "a.npz"))
    with refused(message):
        read_inputs(saved(npy_header(shape), "a.npy"), (4,))


def test_doubles_that_float32_cannot_hold_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=[[1.0], [2.0], [1e39]], y=[0, 1, 1])
    with pytest.raises(InputError, match="record 2 holds .* too large for float32"):
        load_data(str(tmp_path / "a.npz"))


@pytest.mark.parametrize(
    ("count", "message"), [(2**32 - 1, "limit is 16 GiB"), (2, "1568 bytes, and it has more")]
)
def test_an_idx_file_is_read_no_further_than_its_header_allows(saved, zeros, count, message):
    path = saved(gzip.compress(struct.pack(">4I", 0x803, count, 28, 28)) + zeros)
    with refused(message):
        read_idx(path)


def test_an_archive_is_not_unpacked_to_skip_a_huge_member(saved, zeros):
    member = tarfile.TarInfo("readme.html")
    member.size = 2**30
    path = saved(gzip.compress(member.tobuf()) + zeros, "a.tar.gz")
    with refused("unpacks to more than the limit of 512 MiB"):
        load_data(str(path))


def test_an_image_is_refused_by_its_header(saved):
    with pytest.raises(InputError, match="9000x9000 is past the limit of 67108864 pixels"):
        read_inputs(saved(b"P5 9000 9000 255\n", "a.pgm"), (1, 28, 28))


def test_links_between_folders_multiply_no_images_and_depth_is_bounded(tmp_path):
    for name in "ab":
        (folder := tmp_path / name).mkdir()
        for number in range(3):
            Image.new("L", (2, 2)).save(folder / f"{number}.png")
    for _ in range(30):
        (folder / "link").symlink_to("real")
        (folder := folder / "real").mkdir()
    Image.new("L", (2, 2)).save(folder / "deep.png")
    data = load_data(str(tmp_path))
    assert len(data.train) + len(data.test) == 7
    (folder / "x" / "y").mkdir(parents=True)
    with pytest.raises(InputError, match="deeper than the limit of 32 folders"):
        load_data(str(tmp_path))


def test_a_gzipped_table_is_a_data_set_like_the_plain_one(saved):
    text = "speed,y\n" + "".join(f"{n},{n % 7}\n" for n in range(40))
    plain, packed = saved(text, "a.csv"), saved(gzip.compress(text.encode()), "a.csv.gz")
    one, other = (data_for(DataSettings(source=str(own), target="y"), 1, False) for own in (plain, packed))
    assert np.array_equal(one.train.x, other.train.x)
    with pytest.raises(InputError, match="set data.target"):
        data_for(DataSettings(source=str(packed)), 1, False)

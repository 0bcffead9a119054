"""What another program writes, in any of its ways, is read as it was meant."""

import csv
import gzip
import io
import struct
from datetime import datetime, timedelta, timezone

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from PIL import Image

from learning.data import read_inputs
from learning.dates import read_times
from learning.idx import read_idx
from learning.npz import read_npz
from learning.tables import read_columns

quick = settings(max_examples=30)
LABELS = st.text('abé€ ,;"\n|', min_size=1, max_size=5).map(lambda text: f"x{text}x")
NUMBERS = st.none() | st.integers(-(10**9), 10**9) | st.floats(-1e30, 1e30)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@quick
@given(
    rows=st.lists(st.tuples(LABELS, NUMBERS, st.sampled_from(["", "", "blank", "header"])), max_size=8),
    style=st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", ".")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    packed=st.booleans(),
    batch=st.sampled_from([1, 3, 600]),
)
def test_a_table_keeps_its_cells_and_its_line_numbers(folder, rows, style, encoding, ending, packed, batch):
    (delimiter, decimal), text, lines = style, io.StringIO(), []
    # 0.5 settles the decimal mark.
    rows, writer = [*rows, ("last", 0.5, "")], csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(header := ["name", "value"])
    for label, number, before in rows:
        writer.writerows({"": [], "blank": [[], ["", ""]], "header": [header]}[before])
        writer.writerow([label, "NA" if number is None else repr(number).replace(".", decimal)])
        lines.append(text.getvalue().count("\n"))
    data = text.getvalue().replace("\n", ending).encode(encoding)
    (folder / "a.csv").write_bytes(gzip.compress(data) if packed else data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("learning.rows.BATCH_ROWS", batch)
        table = read_columns(folder / "a.csv", header)
    assert table.cells.index.tolist() == lines
    assert table.cells["name"].tolist() == [row[0] for row in rows]
    np.testing.assert_array_equal(
        table.numbers("value", gaps=True)[:, 0], np.array([r[1] for r in rows], float)
    )


@quick
@given(
    times=st.lists(st.datetimes(datetime(1980, 1, 1), datetime(2060, 1, 1)), min_size=1, max_size=5),
    form=st.sampled_from(
        [
            *("%Y-%m-%dT%H:%M:%S%z", "%Y-%m-%d %H:%M:%S", "%Y/%m/%d %H:%M:%S %z", "%Y%m%dT%H%M%S"),
            *("%d.%m.%y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%a, %d %b %Y %H:%M:%S %z"),
        ]
    ),
    offset=st.integers(-48, 56),
)
def test_a_time_is_the_one_that_strftime_wrote(folder, times, form, offset):
    zone = timezone(timedelta(minutes=15 * offset * ("%z" in form)))
    times = [time.replace(microsecond=0, tzinfo=zone) for time in times]
    (folder / "a.csv").write_text("when;n\n" + "".join(f"{time:{form}};1\n" for time in times))
    order = "month-first" if form.startswith("%m") else "day-first"
    read = read_times(read_columns(folder / "a.csv", ["when"]), "when", order)
    assert read.ms.tolist() == [1000 * int(time.timestamp()) for time in times]
    assert read.utc == ("%z" in form)


@quick
@given(
    st.data(),
    st.sampled_from([(8, "B"), (9, "b"), (11, "h"), (12, "i"), (13, "f"), (14, "d")]),
    st.booleans(),
)
def test_an_idx_file_is_what_struct_packed(folder, draws, kind, packed):
    code, letter = kind
    array = draws.draw(npst.arrays(letter, npst.array_shapes(max_dims=4, max_side=3)))
    head = struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape)
    data = head + struct.pack(f">{array.size}{letter}", *array.ravel().tolist())
    (folder / "a.idx").write_bytes(gzip.compress(data) if packed else data)
    np.testing.assert_array_equal(read_idx(folder / "a.idx"), array, strict=True)


@quick
@given(
    npst.arrays(st.sampled_from(["u1", ">i4", "<f2", ">f8", "?", "<U3"]), npst.array_shapes(max_side=3)),
    st.sampled_from([np.savez, np.savez_compressed]),
    st.sampled_from([("x", "y"), ("X_train", "Y_train"), ("train_images", "train_labels")]),
)
def test_an_npz_is_what_numpy_saved(folder, array, save, keys):
    save(folder / "a.npz", **dict(zip(keys, (array, array.T), strict=True)))
    [part] = read_npz(folder / "a.npz").values()
    np.testing.assert_array_equal(part.x, array, strict=True)
    np.testing.assert_array_equal(part.y, array.T, strict=True)


@quick
@given(
    npst.arrays("u1", st.tuples(st.integers(1, 5), st.integers(1, 5), st.just(3))),
    st.sampled_from(["png", "bmp", "ppm", "tif"]),
)
def test_a_lossless_image_keeps_its_pixels(folder, pixels, suffix):
    Image.fromarray(pixels).save(folder / f"a.{suffix}")
    [read] = read_inputs(folder / f"a.{suffix}", (3, *pixels.shape[:2]))
    np.testing.assert_array_equal(np.rint(255 * read).transpose(1, 2, 0), pixels)

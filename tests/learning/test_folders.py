import numpy as np
import pytest
from PIL import Image

from learning import folders, images, parts
from learning.data import data_for, load_data, read_inputs, read_own
from learning.errors import InputError
from learning.settings import DataSettings
from roadfed import Scenario, predict, run

PHOTO = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8)
GREY = PHOTO[..., 0]


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def tree(folder, *names, size=(6, 5)):
    """Plain grey images, whose shade is their place among `names`."""
    for shade, name in enumerate(names):
        save(folder / name, Image.new("L", size, shade))
    return str(folder)


def shades(records):
    """Each image's label, by its shade."""
    return dict(zip(records.x[:, 0, 0, 0].tolist(), records.y.tolist(), strict=True))


def among_others(folder, name, image, **options):
    """The pixels, as HWC, that this image comes to beside ordinary ones of its size."""
    tree(folder, "train/b/1.png", "test/b/1.png", size=(12, 8))
    save(folder / "train/a" / name, image, **options)
    data = load_data(str(folder))
    assert data.train.x.dtype == np.uint8
    return data.train.x[0].transpose(1, 2, 0).squeeze()


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train", "test"),
        ("Train", "VAL"),
        ("TRAINING", "valid"),
        ("archive/signs/train", "archive/signs/validation"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("Final_Training/Images", "Final_Test/Images"),
    ],
)
def test_parts_as_people_name_them_with_a_class_missing_from_the_test_part(tmp_path, train, test):
    names = f"{train}/van/1.png", f"{train}/bus/day/x/1.PNG", f"{train}/car/1.png", f"{test}/van/night/1.png"
    data = load_data(tree(tmp_path, *names))
    assert (shades(data.train), shades(data.test), data.outputs) == ({0: 2, 1: 0, 2: 1}, {3: 2}, 3)
    assert data.validation is None


def test_with_three_parts_the_validation_one_is_the_clouds(tmp_path):
    data = load_data(tree(tmp_path, "train/a/1.png", "train/b/1.png", "val/b/1.png", "test/a/1.png"))
    assert (shades(data.train.subset(data.validation)), shades(data.test)) == ({2: 1}, {3: 0})


@pytest.mark.parametrize("above", ["", "train/", "unpacked/"])
def test_class_folders_alone_are_split_by_class_and_a_train_may_be_a_vehicle(tmp_path, above):
    names = [
        f"{above}{name}/{n}.png" for name, count in (("test_car", 10), ("train", 5)) for n in range(count)
    ]
    data = load_data(tree(tmp_path, *names))
    assert (shades(data.test), len(data.train)) == ({2: 0, 7: 0, 12: 1}, 12)


def test_numbered_classes_keep_their_numbers_however_they_are_padded(tmp_path):
    data = load_data(tree(tmp_path, "train/00000/1.png", "train/10/1.png", "train/2/1.png", "test/002/1.png"))
    assert (shades(data.train), shades(data.test), data.outputs) == ({0: 0, 1: 10, 2: 2}, {3: 2}, 11)


def test_a_stray_name_among_numbers_renumbers_the_classes_and_that_is_said(tmp_path, caplog):
    data = load_data(tree(tmp_path, "train/2/1.png", "train/10/1.png", "train/old/1.png", "test/2/1.png"))
    assert shades(data.train) == {0: 1, 1: 0, 2: 2}
    assert "old is no number" in caplog.text


def test_what_systems_and_people_leave_lying_about_is_passed_over(tmp_path, caplog):
    tree(tmp_path, "train/a/1.png", "train/b/1.png", "test/a/1.png", "Meta/0.png", "train/preview.png")
    litter = [
        "__MACOSX/train/a/1.png",
        "train/__MACOSX/a/1.png",
        "train/.ipynb_checkpoints/1.png",
        "Train.csv",
    ]
    for name in [*litter, *(f"train/a/{name}" for name in ("._1.png", ".DS_Store", "Thumbs.db", "GT-0.csv"))]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    (tmp_path / "train/also empty").mkdir()
    (tmp_path / "train/a/circle").symlink_to(tmp_path / "train")
    data = load_data(str(tmp_path))
    assert (shades(data.train), len(data.train), data.outputs) == ({0: 0, 1: 1}, 2, 2)
    assert "not used (1, such as preview.png)" in caplog.text


def test_a_class_may_be_a_link(tmp_path):
    tree(tmp_path, "elsewhere/1.png", "data/train/a/1.png", "data/test/a/1.png")
    (tmp_path / "data/train/b").symlink_to(tmp_path / "elsewhere")
    assert shades(load_data(str(tmp_path / "data")).train) == {1: 0, 0: 1}


def test_a_test_folder_without_labels_is_set_aside_and_that_is_said(tmp_path, caplog):
    data = load_data(tree(tmp_path, *(f"train/{c}/{n}.png" for c in "ab" for n in range(3)), "test/1.png"))
    assert shades(data.test) == {2: 0, 5: 1}
    assert "test has no class folders with images, so it is not used" in caplog.text


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no IDX files, CIFAR-10 batches or class folders"),
        (["1.png", "2.png"], "a folder for each class"),
        (["train/cat.0.png", "test/1.png"], "a folder for each class"),
        (
            ["train/cat/1.png", "train/dog/1.png", "test/Cat/1.png"],
            "Cat with no training images. Did you mean cat",
        ),
        (["train/a/1.png", "train/b/1.png", "extra/1.png"], "Cannot tell whether .*train is a class"),
        (["train/a/1.png", "val/a/1.png", "valid/a/1.png"], "both val and valid"),
        (["a/1.png", "a/2.png", "a/3.png"], "same label"),
    ],
)
def test_a_layout_that_could_be_misread_is_refused(tmp_path, names, message):
    with pytest.raises(InputError, match=message):
        load_data(tree(tmp_path, *names))


@pytest.mark.parametrize("name", ["1.png", "1.PPM", "1.bmp", "1.webp", "1.tiff"])
def test_lossless_formats_give_their_pixels(tmp_path, name):
    assert np.array_equal(among_others(tmp_path, name, PHOTO, lossless=True), PHOTO)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_jpeg_gives_its_colour(tmp_path, mode):
    pixels = among_others(tmp_path, "1.JPG", Image.new("RGB", (12, 8), (200, 30, 90)).convert(mode))
    np.testing.assert_allclose(pixels, np.broadcast_to([200, 30, 90], (8, 12, 3)), atol=3)


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("1.png", GREY),
        ("1.png", GREY.astype(np.uint16) * 257),
        ("1.pgm", GREY.astype(np.uint16) * 257),
        ("1.tif", GREY.astype(np.float32) / 255),
        ("1.png", np.dstack([GREY, np.full_like(GREY, 255)])),
    ],
)
def test_grey_of_any_depth_is_one_channel_of_bytes(tmp_path, name, stored):
    assert np.array_equal(among_others(tmp_path, name, stored), GREY)


def test_a_palette_gives_its_colours_and_what_is_transparent_is_white(tmp_path):
    colours, index = np.array([[9, 8, 7], [200, 0, 50], [0, 0, 0]], np.uint8), GREY % 3
    palette = Image.fromarray(index)
    palette.putpalette(colours.tobytes())
    expected = np.where(index[..., None] == 2, 255, colours[index])
    assert np.array_equal(among_others(tmp_path / "p", "1.png", palette, transparency=2), expected)
    rgba = np.dstack([colours[index], np.where(index == 2, 0, 255).astype(np.uint8)])
    assert np.array_equal(among_others(tmp_path / "rgba", "1.png", rgba), expected)


@pytest.mark.parametrize("name", ["1.png", "1.webp", "1.tif", "1.jpg"])
def test_a_photo_taken_sideways_is_upright_and_of_the_common_size(tmp_path, name, caplog):
    exif = Image.Exif()
    exif[0x0112] = 6  # Viewers turn it a quarter clockwise.
    options = {"quality": 100, "subsampling": 0} if name == "1.jpg" else {"lossless": True}
    pixels = among_others(tmp_path, name, np.rot90(PHOTO), exif=exif, **options)
    np.testing.assert_allclose(pixels, PHOTO, atol=4)
    assert not caplog.text


def test_one_colour_image_among_many_grey_ones_makes_them_all_rgb(tmp_path):
    tree(tmp_path, *(f"train/a/{n:02}.png" for n in range(70)), "test/a/1.png", size=(12, 8))
    save(tmp_path / "train/b/1.png", PHOTO)
    x = load_data(str(tmp_path)).train.x
    assert x[:70, :, 0, 0].tolist() == [[shade] * 3 for shade in range(70)]
    assert np.array_equal(x[70].transpose(1, 2, 0), PHOTO)


@pytest.mark.parametrize(("sides", "chosen"), [((10, 20, 90), 20), ((70, 100, 300), 64)])
def test_mixed_sizes_become_their_median_side_up_to_64_and_that_is_said(tmp_path, caplog, sides, chosen):
    for name, side in zip(("train/a", "train/b", "test/a"), sides, strict=True):
        tree(tmp_path, f"{name}/1.png", size=(2 * side, side // 2))
    assert load_data(str(tmp_path)).input_shape == (1, chosen, chosen)
    assert f"resized to {chosen}x{chosen}. data.image_size" in caplog.text


def test_the_image_size_averages_pixels_and_does_the_same_to_files_and_to_arrays(tmp_path, caplog):
    x = np.zeros((2, 40, 60, 3), np.uint8)
    x[0, ::2, :, 0], x[1] = 200, np.tile(PHOTO, (5, 5, 1))
    for name, image in (("train/0", x[0]), ("train/1", x[1]), ("test/1", x[1])):
        save(tmp_path / "folder" / name / "1.png", image)
    np.savez(tmp_path / "data.npz", x_train=x, y_train=[0, 1], x_test=x[1:], y_test=[1])
    files, arrays = (
        data_for(
            DataSettings(source=str(tmp_path / name)).model_copy(update={"image_size": 5}), 1, False
        ).train.x
        for name in ("folder", "data.npz")
    )
    np.testing.assert_allclose(files[0], np.broadcast_to([[[100]], [[0]], [[0]]], (3, 5, 5)), atol=5)
    assert np.array_equal(files, arrays)
    assert not caplog.text


@pytest.mark.parametrize("is_table", [False, True])
def test_the_image_size_is_refused_for_records_that_are_not_images(toy_files, is_table):
    settings = DataSettings(source="traffic-sample" if is_table else toy_files["data.source"])
    with pytest.raises(InputError, match="image_size is for images"):
        data_for(settings.model_copy(update={"image_size": 5}), 1, False)


@pytest.mark.parametrize("side", [None, 8])
@pytest.mark.parametrize("name", ["bad.png", "bad.jpg", "bad.ppm", "bad.webp"])
@pytest.mark.parametrize("harm", [lambda data: data[: len(data) * 2 // 3], lambda _: b""])
def test_a_damaged_image_is_named(tmp_path, name, harm, side):
    tree(tmp_path, "train/a/1.png", "test/a/1.png")
    save(bad := tmp_path / "train/b" / name, np.tile(PHOTO, (4, 4, 1)))
    bad.write_bytes(harm(bad.read_bytes()))
    with pytest.raises(InputError, match=f"train/b/{name} (is damaged|cannot be read)"):
        load_data(str(tmp_path), side)


def test_an_image_that_cannot_be_used_is_not_passed_over(tmp_path):
    tree(tmp_path, "train/a/1.png", "train/b/1.png", "test/a/1.png")
    (tmp_path / "train/b/IMG_2.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(InputError, match="IMG_2.HEIC .* Convert"):
        load_data(str(tmp_path))
    (tmp_path / "train/b/IMG_2.HEIC").unlink()
    save(tmp_path / "train/b/depth.tif", np.full((5, 6), 7.5, np.float32))
    with pytest.raises(InputError, match="depth.tif .* outside 0..1"):
        load_data(str(tmp_path))


@pytest.mark.parametrize(
    ("module", "limit", "value", "message"),
    [
        (folders, "MAX_IMAGES", 5, "over 5 images"),
        (parts, "MAX_BYTES", 179, "6 records of 30 bytes .* data.image_size"),
        (images, "MAX_PIXELS", 29, "6x5 are past the limit .* data.image_size"),
    ],
)
def test_a_folder_past_a_limit_is_refused_before_it_is_decoded(
    tmp_path, monkeypatch, module, limit, value, message
):
    source = tree(tmp_path, *(f"{c}/{n}.ppm" for c in "ab" for n in range(3)))
    monkeypatch.setattr(module, limit, value + 1)
    assert len(load_data(source).test) == 2
    # Only decoding would find this.
    (tmp_path / "a/0.ppm").write_bytes((tmp_path / "a/0.ppm").read_bytes()[:-9])
    monkeypatch.setattr(module, limit, value)
    with pytest.raises(InputError, match=message):
        load_data(source)


@pytest.mark.parametrize("above", ["", "train/"])
@pytest.mark.parametrize("shape", [(3, 4, 7), (1, 9, 9)])
def test_a_holders_images_take_the_scenarios_shape_though_it_has_one_class(tmp_path, above, shape):
    tree(tmp_path, f"{above}00012/a/1.png", f"{above}00012/b/1.png")
    save(tmp_path / above / "00012/c.png", Image.new("RGB", (30, 20), (90, 90, 90)))
    own = read_own(tmp_path, shape, 43)
    assert (own.x.shape[1:], own.y.dtype, shades(own)) == (shape, np.int64, {0: 12, 1: 12, 90: 12})


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("stop", (1, 5, 6), "class number, such as 12, not stop"),
        ("43", (1, 5, 6), "0 to 42"),
        ("1", (8,), "holds images"),
    ],
)
def test_a_holders_folder_must_fit_the_scenario(tmp_path, name, shape, message):
    tree(tmp_path, f"{name}/1.png")
    with pytest.raises(InputError, match=message):
        read_own(tmp_path, shape, 43)


def test_a_run_learns_from_a_folder_and_predicts_for_a_photo(tmp_path):
    rng = np.random.default_rng(0)
    for n in range(120):
        pixels = rng.integers(80, size=(*rng.integers(12, 20, size=2), 3), dtype=np.uint8)
        pixels[..., n % 2] += 150
        save(tmp_path / "data" / ("red", "green")[n % 2] / f"{n}.jpg", pixels)
    settings = {"data.source": tmp_path / "data", "training.rounds": 4, "training.batch_size": 4}
    result = run(Scenario.load("parked", settings), tmp_path / "run")
    assert result.summary["accuracy"] == 1
    save(tmp_path / "new.JPG", Image.new("RGB", (400, 300), (190, 40, 40)))
    assert predict(tmp_path / "run", tmp_path / "new.JPG").prediction.tolist() == [1]
    np.testing.assert_allclose(
        read_inputs(tmp_path / "new.JPG", (3, 2, 2))[0, :, 0, 0], [0.745, 0.157, 0.157], atol=0.01
    )

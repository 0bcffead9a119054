import os

import pytest

from scenarios.traces import load

DRIVE = "t,lat,lon\n0,0,9\n10,0,9.001\n100,0,9.002\n110,0,9.003"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ROADFED_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def facts(tracks):
    return tracks.names, tracks.xy.tolist(), tracks.legs.tolist(), tracks.duration, tracks.frame


def test_a_trace_is_parsed_once(trace, cache, monkeypatch):
    first = trace(DRIVE)
    monkeypatch.delattr(load, "_read")
    assert facts(trace(DRIVE)) == facts(first)


def test_a_changed_setting_or_file_is_read_again_even_with_the_same_size_and_date(trace, cache, tmp_path):
    assert (len(trace(DRIVE).legs), len(trace(DRIVE, silence=90).legs)) == (2, 3)
    file = tmp_path / "trace"
    before = file.stat()
    file.write_text(DRIVE.replace("110", "120"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load.load_trace(load.MobilitySettings(kind="trace", path=str(file))).duration == 120


@pytest.mark.parametrize(
    "damage",
    [
        lambda raw: b"",
        lambda raw: raw[:-30],
        lambda raw: raw.replace(b"trace", b"tracE"),
        lambda raw: raw[:-8] + b"\1" + raw[-7:],
    ],
)
def test_a_damaged_cache_is_harmless(trace, cache, damage):
    first = trace(DRIVE)
    [entry] = cache.rglob("*.tracks")
    entry.write_bytes(damage(entry.read_bytes()))
    assert facts(trace(DRIVE)) == facts(first)


def test_an_unwritable_cache_is_harmless(trace, cache):
    cache.write_text("a file where the folder should be")
    assert trace(DRIVE).duration == 110


def test_the_cache_keeps_to_its_limit(trace, cache, monkeypatch):
    monkeypatch.setattr("scenarios.traces.cache.MOST_ENTRIES", 2)
    for silence in (20, 30, 40):
        trace(DRIVE, silence=silence)
    assert len(list(cache.rglob("*.tracks"))) == 2

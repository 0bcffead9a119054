import gzip

import pytest

from learning.errors import InputError

THOUSANDTH = 40_075_017 / 360_000
"""Of a degree along the equator, in metres."""


def fcd(*steps, comment=""):
    body = "".join(f'<timestep time="{time}">{content}</timestep>\n' for time, content in steps)
    return f"{comment}<fcd-export>\n{body}</fcd-export>".encode()


def car(x, name="car", y=5):
    return f'<vehicle id="{name}" x="{x}" y="{y}"/>'


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "times", [(3599, 3600, 3601, 3602), ("00:59:59", "01:00:00", "01:00:01", "01:00:02")]
)
def test_a_trace_starts_with_its_first_vehicle_and_leaves_out_people(trace, pack, times):
    steps = ["", car(0) + '<person id="p" x="1" y="1"/>', '<vehicle id="car"/>', car(20)]
    tracks = trace(pack(fcd(*zip(times, steps, strict=True))))
    assert (tracks.names, tracks.duration, tracks.mean_speed) == (["car"], 2, 10)
    assert tracks.positions(0.5).tolist() == [[5, 5]]


@pytest.mark.parametrize(("silence", "on_the_road"), [(None, [1, 0, 1]), (100, [1, 1, 1])])
def test_a_vehicle_that_is_silent_for_long_is_off_the_road(trace, silence, on_the_road):
    tracks = trace(fcd(*((t, car(10 * t)) for t in (0, 1, 2, 60, 61))), silence=silence)
    assert [len(tracks.positions(t)) for t in (1.5, 30, 60.5)] == on_the_road


def test_fcd_is_in_degrees_unless_sumo_or_the_user_says_otherwise(trace):
    steps = (0, car(11.310, y=0)), (10, car(11.311, y=0))
    assert trace(fcd(*steps)).mean_speed == pytest.approx(THOUSANDTH / 10)
    assert trace(fcd(*steps), units="metres").mean_speed == pytest.approx(0.0001)
    assert trace(fcd(*steps, comment='<!-- <fcd-output value="f"/> -->')).mean_speed == pytest.approx(0.0001)


def gpx(*tracks):
    def point(second, lon):
        return f'<trkpt lat="0" lon="{lon}"><ele>3</ele><time>2024-01-31T17:00:{second}</time></trkpt>\n'

    body = "".join(f"<trk><trkseg>{''.join(point(*p) for p in track)}</trkseg></trk>" for track in tracks)
    return (
        '<gpx xmlns="http://www.topografix.com/GPX/1/1"><metadata><time>2020-01-01T00:00:00Z</time></metadata>'
        f'<wpt lat="1" lon="1"><time>2021-01-01T00:00:00Z</time></wpt>{body}</gpx>'
    )


def test_each_gpx_track_is_a_vehicle_unless_each_file_is(trace):
    two = gpx([("00Z", 9), ("10.0+00:00", 9.001)], [("20Z", 9.002), ("30Z", 9.003)])
    tracks = trace(two, "van.gpx")
    assert (tracks.names, tracks.duration, len(tracks.legs)) == (["van", "van-2"], 30, 2)
    assert tracks.mean_speed == pytest.approx(THOUSANDTH / 10)
    assert trace({"a.gpx": two, "b.GPX": two}).names == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<net/>", "holds <net>"),
        (b"PK\x03\x04", "zip archive or a workbook"),
        (fcd((0, car(0)), (1, car(9)))[:-5], "not whole SUMO FCD"),
        (gzip.compress(fcd((0, car(0)), (1, car(9))), mtime=0)[:-12], "ended before"),
        (fcd((0, '<vehicle id="car" speed="1"/>')), "line 2: .* --fcd-output.attributes"),
        (fcd((0, '<vehicle x="1" y="1"/>')), "line 2: the attribute 'id' is missing"),
        (fcd((0, car("nan"))), "line 2: .* not finite"),
        (fcd((0, car("1,5"))), "line 2: .*1,5"),
        (fcd((0, ""), (1, "")), "no vehicle"),
        (gpx([]), "no track point with a time"),
        (gpx([("00Z", 9), ("noon", 9)]), "line 2: time .*noon"),
        (gpx([("00Z", 190)]), "line 1: .* not on Earth"),
    ],
)
def test_a_bad_trace_names_the_cause(trace, content, message):
    with pytest.raises(InputError, match=message):
        trace(content)


def test_a_trace_past_the_limit_is_refused(trace, monkeypatch):
    monkeypatch.setattr("scenarios.traces.fixes.MAX_POSITIONS", 2)
    with pytest.raises(InputError, match="limit of 2 positions"):
        trace(fcd(*((t, car(t, "limited")) for t in range(3))))


@pytest.mark.parametrize("root", ["fcd-export", "gpx"])
@pytest.mark.parametrize(
    ("head", "body", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY b "ha"><!ENTITY c "&b;&b;">]>', "&c;", "entities .* are not read"),
        ('<!DOCTYPE a [<!ATTLIST a b CDATA "ha">]>', "<a/>", "default attributes are not read"),
        ("", "<a>" * 32, "nested deeper than the limit of 32"),
        ("", '<a/><a b="' + "c" * 2**21, "longer than the limit of 1 MiB"),
        ("", "<a>" + "c" * 2**21, "longer than the limit of 1 MiB"),
    ],
    ids=["entities", "defaults", "depth", "attribute", "text"],
)
def test_xml_that_asks_for_much_is_refused(trace, monkeypatch, root, head, body, message):
    monkeypatch.setattr("scenarios.traces.markup.MAX_STRETCH", 2**20)
    with pytest.raises(InputError, match=f"line 2: .*{message}"):
        trace(f"<?xml version='1.0'?>\n{head}<{root}>{body}</{root}>")

import pytest

from learning.errors import InputError

MOVES = """# setdest
$node_(0) set X_ 0.0
$node_(0) set Y_ 0.0
$node_(0) set Z_ 0.0
$god_ set-dist 0 1 2
$ns_ at 10.0 "$node_(0) setdest 300.0 400.0 10.0"
$ns_ at 100.0 "$node_(0) setdest 300.0 0.0 4.0"
$ns_ at 150.0 "$node_(0) setdest 400.0 200.0 5.0"
"""


def test_a_node_heads_for_its_destination_waits_there_and_can_be_turned(trace):
    tracks = trace(MOVES)
    places = [tracks.positions(t)[0].tolist() for t in (5, 35, 80, 125, 160)]
    assert places == [[0, 0], [150, 200], [300, 400], [300, 300], [350, 200]]
    assert tracks.duration == 170


def test_a_timed_set_is_a_jump(trace):
    tracks = trace(MOVES + '$ns_ at 80 "$node_(0) set Y_ 1000"')
    assert [tracks.positions(t)[0].tolist() for t in (79, 81)] == [[300, 400], [300, 1000]]


def test_the_activity_file_says_when_a_node_is_on_the_road(trace, tmp_path):
    switches = (0, "start"), (35, "stop"), (125, "start"), (160, "stop")
    activity = "".join(f'$ns_ at {t} "$g(0) {verb}"; # SUMO-ID: bus 1\n' for t, verb in switches)
    (tmp_path / "a_activity.tcl").write_text(activity)
    for tracks in (trace(MOVES, "a_mobility.tcl"), trace(MOVES, activity=str(tmp_path / "a_activity.tcl"))):
        assert (tracks.names, tracks.leg_seconds.sum(), len(tracks.positions(80))) == (["bus 1"], 70, 0)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MOVES + '$ns_ at 200 "$node_(0) setdest 1,5 2 3"', "line 9: .*1,5"),
        (MOVES + '$ns_ at 200 "$node_(0) setdest 1 2"', "line 9: setdest takes 3"),
        (MOVES + '$ns_ at 200 "$node_(0) setdest 1 2 -3"', "line 9: .* negative"),
        (MOVES + '$ns_ at 200 "$node_($i) setdest 1 2 3"', "line 9 is not a plain"),
        (MOVES + '$ns_ at 200 "$node_(1) setdest 1 2 3"', "node 1 has no first position"),
        ('$ns_ at 0 "$g(0) start"', "places no node"),
    ],
)
def test_a_bad_movement_file_names_the_cause(trace, content, message):
    with pytest.raises(InputError, match=message):
        trace(content)

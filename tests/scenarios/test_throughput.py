import gzip

import numpy as np
import pytest

from roadfed import InputError
from scenarios.throughput import read_throughput

CLEAN = "time,down_mbps,up_mbps\n0,8,0.8\n2,20,4\n4,0,1.6\n"
GNETTRACK = (
    "Timestamp,Speed,DL_bitrate,UL_bitrate,State\n"
    "2019.12.14_10.16.58,30,8000,80,D\n"
    "2019.12.14_10.16.58,30,16000,160,D\n"
    "2019.12.14_10.16.59,30,0,0,I\n"
    "2019.12.14_10.17.00,30,0,0,D\n"
    "2019.12.14_10.17.01,30,4000,40,D\n"
    "2019.12.14_10.17.02,30,-,-,D\n"
)


@pytest.fixture
def save(tmp_path):
    def write(content, name="link"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def lists(link):
    return tuple(column.round(6).tolist() for column in (link.time, link.down, link.up))


def timed(*times, header="time,down_mbps,up_mbps"):
    return "{}\n{},8,0.8\n{},20,4\n{},0,1.6\n".format(header, *times)


def totals(link):
    return np.diff(link.time) @ link.down, np.diff(link.time) @ link.up


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (CLEAN, {}),
        (CLEAN.upper(), {}),
        (gzip.compress(CLEAN.encode(), mtime=0), {}),
        (CLEAN.replace("\n", "\r\n\r\n").encode("utf-8-sig"), {}),
        ("Drive 7\n\n" + CLEAN.replace(",", ";").replace(".", ","), {}),
        ("time,down_mbps,up_mbps\n4,0,1.6\n0,8,0.8\n,,\n2,20,4\n", {}),
        ("Upload (kbit/s),Speed,Download (MB/s),Timestamp\n800,9,1,7\n4000,9,2.5,9\n1600,9,0,11", {}),
        (timed(0, 2000, 4000, header="Time (ms),DL throughput [Mb/s],UL throughput [Mb/s]"), {}),
        (timed(1706720400000, 1706720402000, 1706720404000), {}),
        (timed("17:59:58", "18:00:00", "18:00:02"), {}),
        (timed("2024-01-31 23:59:58", "2024-02-01 00:00:00", "2024-02-01 00:00:02"), {}),
        (timed("01/02/2024 23:59:58", "02/02/2024 0:00", "02/02/2024 0:00:02"), {"dates": "day-first"}),
        (timed(0, 2, 4, header="t,downlink,uplink"), {"units": "mbit/s"}),
        (timed(0, 2, 4, header="a,b mbps,c mbps"), {"columns": {"time": "A", "down": "b mbps", "up": 3}}),
        (timed(0, 2, 4, header=""), {"columns": {"time": 1, "down": 2, "up": 3}, "units": "mbit/s"}),
    ],
)
def test_tables_as_people_save_them(save, content, settings):
    link = read_throughput(save(content), **settings)
    assert lists(link) == ([0, 2, 4, 6], [1e6, 2.5e6, 0], [1e5, 5e5, 2e5])


@pytest.mark.parametrize(
    ("heading", "bytes_a_second"),
    [
        ("rate_mbps", 1e6),
        ("Mbps", 1e6),
        ("Bandwidth in Mbit/s", 1e6),
        ("throughput_mbit_s", 1e6),
        ("Speed (Mbits/sec)", 1e6),
        ("Throughput (Gbps)", 1e9),
        ("UploadKbps", 1e3),
        ("rate\uff08kbit/s\uff09", 1e3),
        ("rate (kB/s)", 8e3),
        ("rate_MBps", 8e6),
        ("rate (KiB/s)", 8192),
        ("bits_per_second", 1),
        ("download_bytes_per_sec", 8),
    ],
)
def test_one_rate_serves_both_ways_in_the_unit_of_its_heading(save, heading, bytes_a_second):
    link = read_throughput(save(f"time,{heading}\n0,8\n"))
    assert lists(link) == ([0, 1], [bytes_a_second], [bytes_a_second])


def test_a_pause_is_cut_from_a_dated_log_but_not_from_a_schedule(save):
    assert read_throughput(save(timed(0, 1, 5000))).time.tolist() == [0, 1, 5000, 5001]
    assert read_throughput(save(timed(1706720400, 1706720401, 1706725400))).time.tolist() == [0, 1, 2, 3]


def test_a_download_test_gives_neither_its_idle_rows_nor_its_acknowledgements(save):
    down = [1.5e6, 0, 5e5, 5e5]
    assert lists(read_throughput(save(GNETTRACK))) == ([0, 2, 3, 4, 5], down, down)
    named = read_throughput(save(GNETTRACK), columns={"up": "UL_bitrate"})
    assert lists(named)[1:] == (down, [15e3, 0, 5e3, 5e3])


def test_a_slow_uplink_in_any_other_table_is_believed(save):
    assert lists(read_throughput(save("t,dl_kbps,ul_kbps\n0,8000,8")))[1:] == ([1e6], [1e3])


def test_mahimahi_stamps_are_packets_of_1500_bytes(save):
    assert lists(read_throughput(save("1\n"))) == ([0, 0.001], [1.5e6], [1.5e6])
    link = read_throughput(save("0\n40\n40\n100\n350\n", "lone.down"))
    assert lists(link) == ([0, 0.1, 0.2, 0.35], [60e3, 0, 10e3], [60e3, 0, 10e3])


def test_either_of_a_mahimahi_pair_brings_the_other(save):
    for path in [save("50\n100\n", "x.down"), save(gzip.compress(b"100\n"), "x.up.gz")]:
        assert lists(read_throughput(path)) == ([0, 0.1], [30e3], [15e3])


def test_a_byte_log_counts_the_interval_before_each_row(save):
    log = "1450000000500 500 51.1 3.7 1000 500\n1450000002500 2500 51.1 3.7 9000 2000\n"
    assert lists(read_throughput(save(log))) == ([0, 0.5, 2.5], [2000, 4500], [2000, 4500])


@pytest.mark.parametrize("content", ["0.0\t4\n1.5\t8\n2\t0.8\n", "A drive\n0,0;4\n2;0,8\n1,5;8\n"])
def test_two_bare_columns_are_seconds_and_the_megabits_before_them(save, content):
    assert lists(read_throughput(save(content))) == ([0, 1.5, 2], [1e6, 1e5], [1e6, 1e5])
    assert read_throughput(save(content), units="byte/s").down.tolist() == [8, 0.8]


def test_a_shorter_upload_recording_starts_over(save):
    link = read_throughput(save(CLEAN), save("t,sent\n0,1\n2.5,2", "b"), {"up": "sent"}, "mbit/s")
    assert lists(link) == (
        [0, 2, 2.5, 4, 5, 6],
        [1e6, 2.5e6, 2.5e6, 0, 0],
        [125e3, 125e3, 250e3, 250e3, 125e3],
    )


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "is empty"),
        ("time,rate_mbps\n", {}, "a header but no rows"),
        ("time,rate_mbps\n0,-\n,5", {}, "no row with a time and a measured rate"),
        ("time,rate_mbps\n0,0\n1,0", {}, "every downlink rate is 0"),
        ("time,down_mbps,up_mbps\n0,5,0", {}, "every uplink rate is 0.*radio.columns.up"),
        (CLEAN + "6,-1,2", {}, 'line 5: down "-1" is negative'),
        (CLEAN + "6,fast,2", {}, 'line 5: down "fast" is not a number'),
        (timed(3, 3, 3), {}, "same time in every row"),
        (timed(45321.5, 45321.50001, 45321.50002), {}, "day numbers"),
        (timed(*(f"01/02/2024 17:00:{s}" for s in (10, 20, 40))), {}, "Set radio.dates"),
        ("time,throughput\n0,5", {}, 'unit of "throughput" is not clear. Set radio.units'),
        ("time,DL_bitrate\n0,5", {}, "Set radio.units"),
        ("TIME,RATE (MB/S)\n0,5", {}, "Set radio.units"),
        ("time,rate (mb/s)\n0,5", {}, "Set radio.units"),
        ("time,download_bytes\n0,5", {"columns": {"down": "download_bytes"}}, "Set radio.units"),
        (CLEAN, {"units": "kbit/s"}, 'heading "down_mbps", but radio.units'),
        (CLEAN, {"units": "mbits"}, "Did you mean mbit/s"),
        (CLEAN, {"columns": {"down": "rx"}}, 'no column "rx" for radio.columns.down'),
        ("t,rate_mbps,capacity_mbps\n0,1,2", {}, "rate_mbps and capacity_mbps .* radio.columns.down"),
        ("t,direction,mbps\n0,down,9\n0,up,1", {}, "both directions.*radio.upload_path"),
        ("when,how\n0,5\n1,6", {}, "no header row .* radio.columns"),
        ("0 5 1\n1 6 1", {}, "no header row .* radio.columns"),
        ("0 5000\n1 6000", {}, "hardly Mbit/s. Set radio.units"),
        ("0 5\n1000 6", {}, "seconds or milliseconds"),
        ("0 5", {}, "lasts no time"),
        ("0\n0", {}, "lasts no time"),
        ("12\n9\n14", {}, 'line 2: stamp "9" is not Mahimahi'),
        ("1 2 3 4 5 6\n2 3 4 5 6 7", {}, "six columns, but"),
    ],
)
def test_a_bad_or_ambiguous_recording_names_the_cause(save, content, settings, message):
    with pytest.raises(InputError, match=message):
        read_throughput(save(content), **settings)


def test_the_real_mahimahi_pair_carries_a_packet_a_line(shared):
    link = read_throughput(shared / "data/throughput/ATT-LTE-driving-2016.up")
    assert link.time[-1] == 120.002
    assert totals(link) == pytest.approx((45_604 * 1500, 19_101 * 1500))


def test_the_real_bus_log_carries_the_sum_of_its_bytes(shared):
    link = read_throughput(shared / "data/throughput/report_bus_0001.log")
    assert link.time[-1] == 606.726
    assert totals(link) == pytest.approx((2_093_009_031, 2_093_009_031))


def test_the_real_car_log_is_in_megabits(shared):
    link = read_throughput(shared / "data/throughput/norway_car_2")
    assert (link.time[1], link.time[-1], link.up[0]) == pytest.approx((3.05, 313.12, 664_964.367 / 8))


@pytest.mark.parametrize(
    ("name", "seconds", "row_mean_kbps"),
    [("B_2019.12.14_10.16.30.csv", 19 * 60 + 23, 9843), ("B_2019.12.16_07.22.43.csv", 43 * 60 + 17, 23_411)],
)
def test_the_real_5g_drives_last_from_first_row_to_last(shared, name, seconds, row_mean_kbps):
    link = read_throughput(shared / "data/throughput" / name)
    assert link.time[-1] == seconds
    # Rows are not evenly spaced, so their mean is only near the mean over time.
    assert totals(link) == pytest.approx((125 * row_mean_kbps * seconds,) * 2, rel=0.1)

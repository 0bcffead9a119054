"""Valid files of every form that roadfed reads, of any size, written without roadfed's own writers.

Each function takes the file's path and a count of rows or records, and makes the same file each time.
"""

import gzip
import io
import json
import struct
import tarfile
from datetime import datetime, timedelta

import msgpack
import numpy as np
from PIL import Image

START = datetime(2024, 1, 13)
FLEET = 3


def _rng():
    return np.random.default_rng(0)


def _lines(path, head, rows, tail=""):
    with path.open("w", encoding="utf-8") as file:
        file.write(head)
        file.writelines(row + "\n" for row in rows)
        file.write(tail)


def _pixels(count, *shape):
    """Smooth enough to compress as photographs do."""
    return _rng().integers(0, 4, (count, *shape), np.uint8).cumsum(axis=2, dtype=np.uint8)


def _drives(count):
    """Vehicle, second, x and y, in order of time."""
    fleet = max(FLEET, count // 2000)
    seconds = max(count // fleet, 2)
    xy = 5000 + _rng().normal(3, 4, (seconds, fleet, 2)).cumsum(axis=0)
    for second, places in enumerate(xy):
        for vehicle, (x, y) in enumerate(places.tolist()):
            yield vehicle, second, x, y


def _degrees(x, y):
    return f"{53 + y / 111_000:.6f}", f"{-6 + x / 67_000:.6f}"


def idx(path, count):
    for stem, own in (("train", count), ("t10k", 2)):
        side = 28 if count > 100 else 2
        images = struct.pack(">4I", 0x803, own, side, side) + _pixels(own, side, side).tobytes()
        labels = struct.pack(">2I", 0x801, own) + (np.arange(own) % 2).astype(np.uint8).tobytes()
        path.with_name(f"{stem}-images-idx3-ubyte").write_bytes(images)
        path.with_name(f"{stem}-labels-idx1-ubyte").write_bytes(labels)


def npz(path, count):
    side = 32 if count > 100 else 2
    np.savez_compressed(path, x=_pixels(count, side, side, 3), y=np.arange(count) % 2)


def npy(path, count):
    np.save(path, _rng().random((count, 4), np.float32))


def cifar(path, count):
    rows = np.column_stack([np.arange(count) % 10, _pixels(count, 96, 32).reshape(count, -1)]).astype(
        np.uint8
    )
    names = [*(f"data_batch_{n}.bin" for n in range(1, 6)), "test_batch.bin"]
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        for name, own in zip(names, np.array_split(rows, 6), strict=True):
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = own.size
            archive.addfile(member, io.BytesIO(own.tobytes()))


def images(path, count):
    """`path` is one image of a folder for each class."""
    side = 48 if count > 100 else 4
    for number, pixels in enumerate(_pixels(count, side, side, 3)):
        file = path.parent.with_name(str(number % 2)) / f"{number}{path.suffix}"
        file.parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(file)


def table(path, count):
    rows = (
        f"{a:.4f},{'' if n % 7 == 3 else round(b, 2)},{('dry', 'wet', 'ice')[n % 3]},{a + b:.3f}"
        for n, (a, b) in enumerate(_rng().normal(50, 9, (count, 2)).tolist())
    )
    _lines(path, "speed,gap,road,y\n", rows)


def spreadsheet(path, count):
    """As a German Excel saves the same table."""
    table(path, count)
    text = path.read_text().replace(",", ";").replace(".", ",")
    path.write_text(f"Messwerte März;;;\n\n{text}", encoding="cp1252", newline="\r\n")


def wide_table(path, count):
    width = 784 if count > 100 else 5
    head = ",".join(["y", *(f"pixel{n}" for n in range(width))]) + "\n"
    cells = _pixels(count, 1, width)[:, 0].tolist()
    _lines(path, head, (",".join(map(str, [n % 10, *row])) for n, row in enumerate(cells)))


def _series(path, count, form):
    counts = _rng().poisson(40, count).tolist()
    rows = (f"{START + timedelta(minutes=n // 2):{form}},J{n % 2},{counts[n]}" for n in range(count))
    _lines(path, "when,junction,y\n", rows)


def iso_series(path, count):
    _series(path, count, "%Y-%m-%dT%H:%M:%S+01:00")


def local_series(path, count):
    _series(path, count, "%d/%m/%Y %I:%M %p")


def fcd(path, count):
    def rows():
        for vehicle, second, x, y in _drives(count):
            if not vehicle:
                yield "</timestep>\n" * bool(second) + f'<timestep time="{second}.00">'
            yield f'  <vehicle id="v{vehicle}" x="{x:.2f}" y="{y:.2f}" angle="90.00" speed="5.1" lane="a"/>'

    _lines(path, '<?xml version="1.0"?>\n<fcd-export>\n', rows(), "</timestep>\n</fcd-export>\n")


def packed_fcd(path, count):
    fcd(path, count)
    path.write_bytes(gzip.compress(path.read_bytes(), 1, mtime=0))


def sumo_csv(path, count):
    rows = (f"{second}.00;90.00;v{vehicle};5.10;{x:.2f};{y:.2f}" for vehicle, second, x, y in _drives(count))
    _lines(path, "timestep_time;vehicle_angle;vehicle_id;vehicle_speed;vehicle_x;vehicle_y\n", rows)


def gps(path, count):
    rows = (",".join([str(v), str(1_700_000_000 + t), *_degrees(x, y)]) for v, t, x, y in _drives(count))
    _lines(path, "taxi_id,time,lat,lon\n", rows)


def dated_gps(path, count):
    """Each vehicle's rows together, and no two times alike."""
    rows = (
        ",".join(
            [str(v), f"{START + timedelta(seconds=t, milliseconds=v):%Y-%m-%d %H:%M:%S.%f}", *_degrees(x, y)]
        )
        for v, t, x, y in sorted(_drives(count))
    )
    _lines(path, "taxi_id,timestamp,lat,lon\n", rows)


def gps_folder(path, count):
    """`path` is the first of a file for each vehicle, with up to 200 rows."""
    for number in range(max(count // 200, 2)):
        rows = (",".join([str(t), *_degrees(5 * t, number)]) for t in range(min(count, 200)))
        _lines(path.with_name(f"{number}.csv"), "time,lat,lon\n", rows)


def gpx(path, count):
    def rows():
        for vehicle, second, x, y in sorted(_drives(count)):
            if vehicle and not second:
                yield "</trkseg></trk><trk><trkseg>"
            stamp, place = START + timedelta(seconds=second), 'lat="{}" lon="{}"'.format(*_degrees(x, y))
            yield f"<trkpt {place}><ele>12.0</ele><time>{stamp:%Y-%m-%dT%H:%M:%SZ}</time></trkpt>"

    _lines(path, '<gpx version="1.1"><trk><trkseg>\n', rows(), "</trkseg></trk></gpx>\n")


def ns2(path, count):
    rows = (
        f'$ns_ at {t}.0 "$node_({v}) setdest {x:.2f} {y:.2f} 9.50"'
        if t
        else f"$node_({v}) set X_ {x:.2f}\n$node_({v}) set Y_ {y:.2f}"
        for v, t, x, y in _drives(count)
    )
    _lines(path, "", rows, '$ns_ at 0.0 "$g(0) start"; # SUMO-ID: bus\n$ns_ at 2.5 "$g(0) stop"\n')


def network(path, count):
    location = '<location netOffset="-685000.0,-4929000.0" projParameter="+proj=utm +zone=32 +ellps=WGS84"/>'
    _lines(path, f"<net>\n{location}\n", (f'<edge id="e{n}"/>' for n in range(count)), "</net>\n")


def sites(path, count):
    places = _rng().uniform(0, 9000, (count, 2)).tolist()
    _lines(path, "id,lat,lon\n", (",".join([f"r{n}", *_degrees(x, y)]) for n, (x, y) in enumerate(places)))


def mahimahi(path, count):
    _lines(path, "", map(str, _rng().integers(1, 4, count).cumsum().tolist()))


def rate_pairs(path, count):
    _lines(path, "", (f"{n / 2}\t{rate:.4f}" for n, rate in enumerate(_rng().gamma(2, 2, count).tolist())))


def byte_log(path, count):
    sizes = _rng().integers(10**6, size=count).tolist()
    _lines(path, "", (f"{10**12 + 1000 * n} {1000 * n} 51.03 3.72 {sizes[n]} 1000" for n in range(count)))


def gnettrack(path, count):
    rates = _rng().integers(10**5, size=count).tolist()
    rows = (
        f"{START + timedelta(seconds=n):%Y.%m.%d_%H.%M.%S},{rate},{rate // 5 if n % 4 else '-'},D"
        for n, rate in enumerate(rates)
    )
    _lines(path, "Timestamp,DL_bitrate,UL_bitrate,State\n", rows)


def scenario(path, count):
    head = (
        'seed = 3\n[data]\npartition = "dirichlet"\nfeatures = ["a"]\n[training]\nrounds = 5\n'
        '[fleet]\nmix = { jetson-nano = 0.5, raspberry-pi-4 = 0.5 }\n[mobility]\nkind = "trace"\n'
        'path = "a.csv"\ncolumns = { id = "taxi", x = 2 }\n[outages]\nrsus = [\n'
    )
    _lines(path, head, (f'{{ rsu = "r1", start = {n}, end = {n}.5 }},' for n in range(count)), "]\n")


def overrides(path, count):
    """A line for each `--set`."""
    head = (
        "mobility.kind=trace\nmobility.path=~/a.csv\nmobility.columns={latitude=1, longitude=2}\n"
        "mobility.columns.id=taxi\nfleet.mix.jetson-nano=1\ndata.features=[a,'b']\nrsus.count=\n"
        "outages.rsus=[{start=1, end=2}]\nmodel.name=own.py:build\n"
    )
    _lines(path, head, (f"training.rounds={n + 1}" for n in range(count)))


def profile(path, _):
    path.write_text(
        "format_version = 1\n[device]\ngflops_per_second = 4.5\nseconds_per_step = 0.002\n"
        '[link]\nup_mbps = 9.5\ndown_mbps = 40\nup_burst_bytes = 9000\nduplex = "half"\n'
    )


def policy(path, count):
    from cloud.agent import MOVES, SITUATIONS

    tables = {"values": [[[0] * len(MOVES)] * 2] * SITUATIONS, "usual": [[[1, 2]] * 2] * SITUATIONS}
    about = {"format_version": 1, "tuned_for": {"model.name": "mlp"}, "levels": [0.5, 2.0], "start": 1}
    path.write_text(json.dumps(about | {"threshold": 3.0, "rewards": _rng().random(count).tolist()} | tables))


TERMS = {
    "mechanism": "gaussian",
    "epsilon": 8.0,
    "delta": 1e-5,
    "releases": 10**6,
    "steps": 5,
    "rate": 0.1,
    "noise": "system",
}


def ledger(path, count):
    charges = [{"round": n + 1, "level": 4.0, "until": 1.0} for n in range(count)]
    path.write_text(json.dumps({"format_version": 1, "holder": "bus", "terms": TERMS, "charges": charges}))


def inventory(path, count):
    head = (
        'brokers = "per-rsu"\n[machines.server]\ncentral = true\nhost = "server.example"\n[machines.pole]\n'
        'ssh = "pi@pole.example"\nhost = "192.0.2.7"\nrsus = ["north"]\nposition = [53.34, -6.25]\n'
    )
    cars = (f'[machines.car{n}]\nvehicles = 2\nlocate = "gpsd"\nreach = ["north"]' for n in range(count))
    _lines(path, head, cars)


def recipe(path, _):
    """Of a plain table, with a table to predict for beside it."""
    speed, y = ({"kind": "number", "name": name, "mean": 50.0, "deviation": 9.0} for name in ("speed", "y"))
    features = [speed, {"kind": "category", "name": "road", "labels": ["dry", "wet"]}]
    layout = {"kind": "rows", "features": features, "target": y}
    path.write_text(json.dumps({"format_version": 1, "layout": layout}))
    table(path.with_name("new.csv"), 4)


def series_recipe(path, _):
    columns = {"target": "y", "time": "when", "group": "junction"}
    layout = {"kind": "series", **columns, "dates": None, "step_ms": 60_000, "lags": [1, 2, 3]}
    path.write_text(json.dumps({"format_version": 1, "layout": layout}))
    iso_series(path.with_name("new.csv"), 10)


def message(path, count):
    note = {"kind": "Weights", "round": 1, "weights": {f"vehicle:v{n}": 0.5 for n in range(count)}}
    path.write_bytes(
        msgpack.packb([1, {"kind": "Offer", "serial": 1, "attempt": 0, "size": 0, "note": note}])
    )


def parcel(path, count):
    entry = {"dtype": "<f4", "shape": [count, 2], "data": _rng().random((count, 2), np.float32).tobytes()}
    path.write_bytes(msgpack.packb({"weight": entry, "steps": {"dtype": "|u1", "shape": [], "data": b"a"}}))

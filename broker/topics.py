"""Node addresses, and the topics that carry them: `roadfed/RUN/HOP/RECIPIENT/SENDER`.

The sender of a message is whoever its topic says, so a broker's ACL can confine both writes and reads.
"""

import re
from typing import Literal
from urllib.parse import quote, unquote

Role = Literal["vehicle", "rsu", "machine"]

CLOUD = "cloud"
EVERYONE = "all"
ANYONE = "+"
VEHICLE_PATTERN = r"^vehicle:[A-Za-z0-9_.~%-]+$"
HOLDER_PATTERN = r"^(vehicle|rsu):[A-Za-z0-9_.~%-]+$"

BACKHAUL = "backhaul"
"""The link between an RSU and the cloud, at both ends."""
ROAD = "road"
"""An RSU's link to its vehicles. A vehicle names its link after the RSU."""
CONTROL = "control"
"""Between a testbed's machines and whoever starts its runs."""


def address(role: Role, name: str) -> str:
    """Users' names are escaped, so none can add a topic level, be a wildcard or pass for another role."""
    return f"{role}:{quote(name, safe='')}"


def role_of(node: str) -> str:
    return node.partition(":")[0]


def is_vehicle(node: str) -> bool:
    return re.fullmatch(VEHICLE_PATTERN, node) is not None


def name_of(node: str) -> str:
    return unquote(node.rpartition(":")[2])


def topic(run: str, link: str, recipient: str, sender: str) -> str:
    return f"roadfed/{run}/{link if link in (BACKHAUL, CONTROL) else ROAD}/{recipient}/{sender}"


def sender_of(topic: str) -> str:
    return topic.rpartition("/")[2]

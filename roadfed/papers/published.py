"""Every figure of the two papers that we know, in their words. Nothing here was measured by us."""

FEDDISCRETE = "Zhao et al., Journal of Software 36(9), 2025"
FLIPPING_ACCURACY = {
    ("iid", 0.1): "96.61",
    ("iid", 0.2): "94.17",
    ("iid", 0.5): "88.34",
    ("dirichlet", 0.5): "78.99",
}
"""In %, by the split that stands for the paper's and by the share of participants that flip labels."""
FLIPPING_SUCCESS = {("iid", 0.1): "about 1.09", ("iid", 0.2): "about 1.09"}
"""In %. We know one figure for the two shares."""

RLAFL = "Wu, Hao, Wang and Liu"
ACCURACY_BY_ROUND = {10: "about 80", 100: "up to 98"}
"""In %, for ten clients on MNIST."""
BOARDS, CLIENTS, ROUND_SECONDS = 20, 200, "15.28"
AGGREGATION_SECONDS = {70: "under 0.15", 280: "under 0.25"}
"""By the number of clients."""
CROWDED, CROWDED_ROUND = 14, "a sharp rise at 14 a board"
"""What so many clients on a board do to the time of a round."""
TRANSFER_SECONDS = "milliseconds"

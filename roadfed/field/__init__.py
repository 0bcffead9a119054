"""The field: provisioning a testbed, running its machines, and running scenarios on them."""

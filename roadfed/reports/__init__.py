"""Pages on runs: what a run folder keeps for them, the plots, the offline report and the live view."""

"""Rush hour against night on the highway: dense and slow traffic, or sparse and fast."""

from roadfed import Scenario, report, run

TRAFFIC: dict[str, dict[str, float]] = {
    "rush-hour": {"mobility.density": 40, "mobility.speed": 8},
    "night": {"mobility.density": 0.4, "mobility.speed": 35},
}

results = []
for name, traffic in TRAFFIC.items():
    scenario = Scenario.load("highway", {"training.rounds": 8, "rsus.count": 2, **traffic})
    results.append(result := run(scenario, f"runs/rush-hour/{name}"))
    summary = result.summary
    print(f"{name}: {summary['accuracy']:.1%} after {summary['simulated_seconds']:.0f} s")

print(report(results, "runs/rush-hour/report.html"))

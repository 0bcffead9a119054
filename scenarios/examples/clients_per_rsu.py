"""How a round's time grows with the vehicles that share an RSU's channel."""

from roadfed import Scenario, sweep

one_rsu = {"rsus.count": 1, "rsus.capacity": 20, "radio.kind": "802.11p"}
scenario = Scenario.load("parked", {"training.rounds": 3, "data.samples_per_vehicle": 100, **one_rsu})
study = sweep(scenario, {"fleet.vehicles": [1, 5, 10, 20]}, out="runs/clients-per-rsu")

print(study.runs[["fleet.vehicles", "simulated_seconds", "accuracy"]].to_string(index=False))
